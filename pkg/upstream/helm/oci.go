package helm

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"skerry/pkg/helmtask"

	"helm.sh/helm/v4/pkg/registry"
	"oras.land/oras-go/v2/registry/remote/auth"
)

// noCredentialsFile keeps Helm from reading the logins of the host's root.
const noCredentialsFile = "/proc/self/none.json"

func (s source) pull(reference string) ([]byte, error) {
	address, err := url.Parse(reference)
	if err != nil || address.User != nil {
		return nil, errors.New("the chart's address is not of the form oci://HOST/PATH")
	}
	transport, err := s.transport()
	if err != nil {
		return nil, err
	}
	login, err := s.registryLogin(address.Host)
	if err != nil {
		return nil, err
	}
	plain := &http.Client{Transport: transport, Timeout: helmtask.FetchTimeout}
	options := []registry.ClientOption{
		registry.ClientOptHTTPClient(plain), registry.ClientOptCredentialsFile(noCredentialsFile),
		registry.ClientOptAuthorizer(auth.Client{Client: plain, Credential: func(_ context.Context, host string) (auth.Credential, error) {
			if registryName(host) != registryName(address.Host) {
				return auth.EmptyCredential, nil
			}
			return login, nil
		}}),
	}
	if s.PlainHTTP {
		options = append(options, registry.ClientOptPlainHTTP())
	}
	client, err := registry.NewClient(options...)
	if err != nil {
		return nil, err
	}
	if _, address, err = client.ValidateReference(reference, s.Version, address); err != nil {
		return nil, err
	}
	pulled, err := client.Pull(address.Host + "/" + strings.TrimPrefix(address.Path, "/"))
	if err != nil {
		return nil, err
	}
	return pulled.Chart.Data, nil
}

// registryLogin prefers the host's entry in dockerRegistrySecret to authSecret.
func (s source) registryLogin(host string) (auth.Credential, error) {
	var config struct {
		Auths map[string]struct{ Username, Password, Auth, IdentityToken string }
	}
	if s.DockerConfig != nil && json.Unmarshal(s.DockerConfig, &config) != nil {
		return auth.EmptyCredential, errors.New("the .dockerconfigjson of dockerRegistrySecret is not Docker's JSON")
	}
	for name, entry := range config.Auths {
		if registryName(name) != registryName(host) {
			continue
		}
		if pair, err := base64.StdEncoding.DecodeString(entry.Auth); err == nil && len(pair) > 0 {
			entry.Username, entry.Password, _ = strings.Cut(string(pair), ":")
		}
		return auth.Credential{Username: entry.Username, Password: entry.Password, RefreshToken: entry.IdentityToken}, nil
	}
	return auth.Credential{Username: s.User, Password: s.Password}, nil
}

// registryName reduces the ways in which Docker's files name a registry to one.
func registryName(name string) string {
	name, _, _ = strings.Cut(strings.TrimPrefix(strings.TrimPrefix(name, "https://"), "http://"), "/")
	if name == "index.docker.io" || name == "registry-1.docker.io" {
		return "docker.io"
	}
	return name
}
