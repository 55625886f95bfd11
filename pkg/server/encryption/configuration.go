// Package encryption keeps Secrets encrypted in the datastore. The keys are kept in the encrypted
// CA bundle; each server hands them to its apiserver, and the leader carries out rotations.
package encryption

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"skerry/pkg/config"
	"skerry/pkg/pki"
)

// Configuration renders a keyring as the apiserver's file. Secrets that are not encrypted can always
// be read, and are written while there is no first key.
func Configuration(ring pki.Keyring) []byte {
	var providers []apiserverv1.ProviderConfiguration
	for _, key := range ring.Keys {
		providers = append(providers, provider(key))
	}
	providers = append(providers, apiserverv1.ProviderConfiguration{Identity: &apiserverv1.IdentityConfiguration{}})
	if ring.Next.Name != "" {
		providers = append(providers, provider(ring.Next))
	}
	content, _ := json.Marshal(apiserverv1.EncryptionConfiguration{ // Plain data, which cannot fail.
		TypeMeta:  metav1.TypeMeta{APIVersion: apiserverv1.SchemeGroupVersion.String(), Kind: "EncryptionConfiguration"},
		Resources: []apiserverv1.ResourceConfiguration{{Resources: []string{"secrets"}, Providers: providers}},
	})
	return content
}

func provider(key pki.StorageKey) apiserverv1.ProviderConfiguration {
	keys := []apiserverv1.Key{{Name: key.Name, Secret: base64.StdEncoding.EncodeToString(key.Secret)}}
	if key.Cipher == config.Secretbox {
		return apiserverv1.ProviderConfiguration{Secretbox: &apiserverv1.SecretboxConfiguration{Keys: keys}}
	}
	return apiserverv1.ProviderConfiguration{AESCBC: &apiserverv1.AESConfiguration{Keys: keys}}
}

// hash is how the apiserver's metrics name the configuration that it has loaded.
func hash(ring pki.Keyring) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(Configuration(ring)))
}

// promoted returns the ring with its next key in the first place.
func promoted(ring pki.Keyring) pki.Keyring {
	return pki.Keyring{Keys: slices.Concat([]pki.StorageKey{ring.Next}, ring.Keys), Stale: true}
}
