package podstop

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/pkg/lifecycle"
)

const (
	maxRedirects = 10
	// maxBody is how much of an answer the kubelet waits for.
	maxBody = 10 << 10
)

// hookClient is like the kubelet's: it asks no proxy, verifies no certificate, and stays on one host.
var hookClient = &http.Client{
	Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true},
	CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if next.URL.Hostname() != earlier[0].URL.Hostname() || len(earlier) >= maxRedirects {
			return http.ErrUseLastResponse
		}
		return nil
	},
}

// preStop runs the container's hook, if it has one, until ctx ends with the grace period.
func (s Stopper) preStop(ctx context.Context, c *runtimeapi.Container, grace time.Duration) error {
	text, has := c.GetAnnotations()[preStopAnnotation]
	if !has || grace <= 0 {
		return nil
	}
	var hook corev1.LifecycleHandler
	if err := json.Unmarshal([]byte(text), &hook); err != nil {
		return err
	}
	switch {
	case hook.Exec != nil:
		request := &runtimeapi.ExecSyncRequest{ContainerId: c.GetId(), Cmd: hook.Exec.Command, Timeout: seconds(grace)}
		result, err := s.Runtime.ExecSync(ctx, request)
		if err == nil && result.GetExitCode() != 0 {
			return fmt.Errorf("it exited with %d", result.GetExitCode())
		}
		return err
	case hook.HTTPGet != nil:
		return s.get(ctx, c, hook.HTTPGet)
	case hook.Sleep != nil:
		lifecycle.Sleep(ctx, durationOf(hook.Sleep.Seconds))
	}
	return nil
}

func (s Stopper) get(ctx context.Context, c *runtimeapi.Container, action *corev1.HTTPGetAction) error {
	sandbox, err := s.Runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: c.GetPodSandboxId()})
	if err != nil {
		return err
	}
	port, err := portOf(c, action.Port)
	if err != nil {
		return err
	}
	target, err := url.Parse(action.Path)
	if err != nil {
		target = &url.URL{Path: action.Path}
	}
	// A pod on the host's network has no address of its own.
	host := cmp.Or(action.Host, sandbox.GetStatus().GetNetwork().GetIp(), "127.0.0.1")
	target.Scheme = strings.ToLower(string(cmp.Or(action.Scheme, corev1.URISchemeHTTP)))
	target.Host = net.JoinHostPort(host, strconv.Itoa(port))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return err
	}
	for _, header := range action.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	request.Host = request.Header.Get("Host")
	response, err := hookClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }() // it was only read
	_, err = io.Copy(io.Discard, io.LimitReader(response.Body, maxBody))
	return err
}

func portOf(c *runtimeapi.Container, port intstr.IntOrString) (int, error) {
	if number := port.IntValue(); number > 0 {
		return number, nil
	}
	var ports []corev1.ContainerPort
	if err := json.Unmarshal([]byte(cmp.Or(c.GetAnnotations()[portListAnnotation], "[]")), &ports); err != nil {
		return 0, err
	}
	for _, declared := range ports {
		if declared.Name == port.StrVal {
			return int(declared.ContainerPort), nil
		}
	}
	return 0, fmt.Errorf("the container has no port named %q", port.StrVal)
}
