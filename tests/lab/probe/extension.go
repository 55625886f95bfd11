package probe

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"time"
)

// ExtensionGroup is the API group that ServeExtension serves.
const ExtensionGroup = "probe.lab.test"

// ServeExtension is an extension of the Kubernetes API, over TLS: a validating webhook at /deny
// that refuses everything and says whom it saw, and an aggregated API with no resources.
func ServeExtension(name, address string, certPEM, keyPEM []byte) error {
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /deny", func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Request struct{ UID string } }
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		caller, _, _ := net.SplitHostPort(r.RemoteAddr) // net/http has made it.
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview",
			"response":{"uid":%q,"allowed":false,"status":{"message":"%s saw %s."}}}`, review.Request.UID, name, caller)
	})
	routes.HandleFunc("GET /apis/"+ExtensionGroup+"/v1", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"apiVersion":"v1","kind":"APIResourceList","groupVersion":"%s/v1","resources":[]}`, ExtensionGroup)
	})
	server := &http.Server{
		Addr: address, Handler: routes, ReadHeaderTimeout: time.Minute,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{cert}},
	}
	return server.ListenAndServeTLS("", "")
}
