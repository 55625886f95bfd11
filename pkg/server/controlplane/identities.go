package controlplane

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/user"
	"slices"
	"strconv"
	"time"

	"skerry/pkg/atomicfile"
	"skerry/pkg/datadir"
	"skerry/pkg/health"
	"skerry/pkg/pki"
	"skerry/pkg/server/datastore"
	"skerry/pkg/server/join"
	"skerry/pkg/server/launch"
)

// Names of the files under server/tls. They are copies, made anew from the datastore at each start.
const (
	serverCA        = "server-ca"
	clientCA        = "client-ca"
	requestHeaderCA = "request-header-ca"
	// signer goes before a CA's name for the one that signs. The other file holds all that are trusted.
	signer           = "signing-"
	apiServing       = "serving-kube-apiserver"
	localServing     = "serving-localhost"
	apiToKubelet     = "client-kube-apiserver"
	authProxy        = "client-auth-proxy"
	serviceAccounts  = pki.ServiceAccountKeyName
	adminClient      = "client-admin"
	applierClient    = "client-manifests"
	controllerClient = "client-controller"

	authProxyUser         = "system:auth-proxy"
	controllerManagerUser = "system:kube-controller-manager"
	schedulerUser         = "system:kube-scheduler"
)

var loopbacks = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

// identities are the credentials that this process uses itself.
type identities struct {
	serving           pki.Pair
	admin, controller pki.Access
	// generation is that of the admin's kubeconfig.
	generation pki.AdminGeneration
}

func (s Spec) cert(name string) string { return s.Dir.Server("tls", name+".crt") }
func (s Spec) key(name string) string  { return s.Dir.Server("tls", name+".key") }

func (s Spec) accountKeysFile() string { return s.Dir.Server("cred", "service-account-keys.pem") }
func (s Spec) kubeconfig(user string) string {
	return s.Dir.Server("cred", user[len("system:"):]+".kubeconfig")
}

// issueIdentities certifies every component, and writes the files that upstream reads. A renewal
// keeps the keys, so that no reader ever finds a certificate beside the wrong one.
func (s Spec) issueIdentities(ctx context.Context, records *datastore.Records, newKeys bool) (identities, error) {
	if err := s.raiseAdmin(ctx, records); err != nil {
		return identities{}, err
	}
	bundle, generation := records.Current.Get().Bundle, records.Current.Get().Admin
	var errs []error
	signing, trusted := bundle.Signing(), bundle.Trusted()
	files := map[string][]byte{
		s.key(serviceAccounts): signing.ServiceAccountKey, s.accountKeysFile(): trusted.ServiceAccountKey,
		s.egressConfigFile(): []byte(egressConfig),
	}
	keep := func(name string, pair pki.Pair) { files[s.cert(name)], files[s.key(name)] = pair.Cert, pair.Key }
	issue := func(name string, ca pki.CA, id pki.Identity) pki.Pair {
		id.Lifetime = s.Control.CertLifetime
		key, _ := os.ReadFile(s.key(name)) // Without the old key, a new one is made.
		pair, err := ca.Renew(id, key, time.Now())
		if newKeys || err != nil {
			pair, err = ca.Issue(id, time.Now())
		}
		if errs = append(errs, err); len(id.DNSNames) > 0 {
			pair.Cert = append(pair.Cert, bundle.ServingChain()...)
		}
		keep(name, pair)
		return pair
	}
	local := pki.Access{URL: "https://" + netip.AddrPortFrom(loopbacks[0], s.Control.Port).String(), CA: trusted.Server.Cert}
	access := func(name string, id pki.Identity) pki.Access {
		issue(name, signing.Client, id)
		return pki.Access{URL: local.URL, CA: local.CA, CertFile: s.cert(name), KeyFile: s.key(name), SameMachine: true}
	}
	ids := identities{
		serving:    issue(apiServing, signing.Server, s.servingIdentity()),
		admin:      access(applierClient, pki.ServerAsAdmin()),
		controller: access(controllerClient, pki.Identity{Name: "skerry:controller"}),
		generation: generation,
	}
	local.Pair = issue(adminClient, signing.Client, generation.Identity())
	keep(serverCA, pki.Pair(trusted.Server))
	keep(clientCA, pki.Pair(trusted.Client))
	keep(requestHeaderCA, pki.Pair(trusted.RequestHeader))
	keep(signer+serverCA, pki.Pair(signing.Server.Alone()))
	keep(signer+clientCA, pki.Pair(signing.Client))
	issue(localServing, signing.Server, pki.Identity{Name: "localhost", DNSNames: []string{"localhost"}, Addrs: loopbacks})
	issue(apiToKubelet, signing.Client, pki.Identity{Name: "system:apiserver"})
	issue(authProxy, signing.RequestHeader, pki.Identity{Name: authProxyUser})
	for _, user := range []string{controllerManagerUser, schedulerUser} {
		content, err := access("client-"+user[len("system:"):], pki.Identity{Name: user}).Kubeconfig()
		files[s.kubeconfig(user)], errs = content, append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return ids, err
	}
	// In order, so that a key follows its certificate at once.
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if err := atomicfile.Write(path, files[path], 0o600); err != nil {
			return ids, err
		}
	}
	if err := s.writeAdminKubeconfig(local); err != nil || !newKeys {
		return ids, err
	}
	return ids, launch.Certificates(s.Dir).Rotated()
}

// raiseAdmin ends the copies of the admin's kubeconfig if a rotation is asked for. They stay ended after a restore
// on this machine, whose own certificate tells of it.
func (s Spec) raiseAdmin(ctx context.Context, records *datastore.Records) error {
	least := records.Current.Get().Admin
	content, _ := os.ReadFile(s.cert(adminClient)) // A new server has none.
	if cert, err := pki.ParseCert(content); err == nil {
		least = max(least, pki.GenerationOf(cert.Subject.Organization))
	}
	if launch.Certificates(s.Dir).RotationRequested() {
		least++
	}
	return records.RaiseAdmin(ctx, least)
}

func (s Spec) servingIdentity() pki.Identity {
	id := pki.Identity{
		Name:     "kube-apiserver",
		DNSNames: append(join.APINames(s.Cluster), s.Node),
		Addrs:    slices.Concat(loopbacks, s.Addrs, []netip.Addr{s.Advertise.Addr(), s.Cluster.APIServiceAddr()}, s.Cluster.APIAddrs),
	}
	if s.Bind.IsValid() && !s.Bind.IsUnspecified() {
		id.Addrs = append(id.Addrs, s.Bind)
	}
	for _, name := range s.Control.TLSSANs {
		if addr, err := netip.ParseAddr(name); err == nil {
			id.Addrs = append(id.Addrs, addr)
		} else {
			id.DNSNames = append(id.DNSNames, name)
		}
	}
	return id
}

func (s Spec) writeAdminKubeconfig(admin pki.Access) error {
	want := s.Control.Kubeconfig
	if addrs := s.Cluster.APIAddrs; len(addrs) > 0 {
		admin.URL, admin.LocalURL = "https://"+netip.AddrPortFrom(addrs[0], s.Control.Port).String(), admin.URL
	}
	content, err := admin.Kubeconfig()
	if err != nil {
		return err
	}
	// Private until it has the right group.
	if err = atomicfile.Write(want.Path, content, 0o600); err == nil && want.Group != "" {
		err = giveToGroup(want.Path, want.Group)
	}
	if err == nil {
		err = os.Chmod(want.Path, want.Mode)
	}
	// The link lets `skerry kubectl` find a kubeconfig that was moved.
	if err == nil && !atomicfile.Same(want.Path, datadir.AdminKubeconfig) {
		err = atomicfile.Symlink(want.Path, datadir.AdminKubeconfig)
	}
	if err != nil {
		return health.New("kubeconfig-unwritable", "cannot write the admin's kubeconfig: %v", err).
			Fix("check write-kubeconfig and write-kubeconfig-group")
	}
	return nil
}

func giveToGroup(path, group string) error {
	gid, err := strconv.Atoi(group)
	if err != nil {
		found, err := user.LookupGroup(group)
		if err != nil {
			return err
		}
		if gid, err = strconv.Atoi(found.Gid); err != nil {
			return fmt.Errorf("group %s: %w", group, err)
		}
	}
	return os.Chown(path, -1, gid)
}
