package join

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"skerry/pkg/config"
	"skerry/pkg/health"
	"skerry/pkg/pki"
)

// The form of Kubernetes's bootstrap tokens.
const (
	tokenSecretPrefix = "bootstrap-token-"
	idKey             = "token-id"
	secretKey         = "token-secret"
	expirationKey     = "expiration"
	descriptionKey    = "description"
	usageKey          = "usage-bootstrap-authentication"
)

// Tokens are the tokens that admit agents for a time, one Secret each.
type Tokens struct {
	Secrets typedcorev1.SecretInterface // of kube-system
}

// TokenInfo is what may be shown of a token. Its JSON form is the output of `token list`.
type TokenInfo struct {
	ID string `json:"id"`
	// Expires is zero for a token that does not.
	Expires     time.Time `json:"expires,omitzero"`
	Description string    `json:"description,omitempty"`
}

// Expired reports whether the token's time is over.
func (t TokenInfo) Expired() bool { return !t.Expires.IsZero() && time.Now().After(t.Expires) }

func infoOf(secret *corev1.Secret) TokenInfo {
	info := TokenInfo{ID: strings.TrimPrefix(secret.Name, tokenSecretPrefix), Description: string(secret.Data[descriptionKey])}
	if text, expires := secret.Data[expirationKey]; expires {
		var err error
		if info.Expires, err = time.Parse(time.RFC3339, string(text)); err != nil || info.Expires.IsZero() {
			info.Expires = time.Unix(0, 0).UTC()
		}
	}
	return info
}

// Create stores a token. With a ttl of 0 it does not expire.
func (t Tokens) Create(ctx context.Context, password config.Secret, ttl time.Duration, description string) error {
	id, secret, ok := pki.SplitBootstrap(password)
	if !ok {
		return health.New("token-malformed", "the token is not 6 lower-case letters or digits, a dot, and 16 more").Fix("leave it out, and one is made")
	}
	if _, err := t.List(ctx); err != nil {
		return err
	}
	data := map[string]string{idKey: id, secretKey: secret.Reveal(), descriptionKey: description, usageKey: "true"}
	if ttl > 0 {
		data[expirationKey] = time.Now().Add(ttl).UTC().Format(time.RFC3339)
	}
	_, err := t.Secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: tokenSecretPrefix + id}, Type: corev1.SecretTypeBootstrapToken, StringData: data,
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return health.New("token-exists", "there is a token with the ID %s", id).Fix("delete it first, or choose another")
	}
	return err
}

// List returns the tokens that are valid, and deletes the others.
func (t Tokens) List(ctx context.Context) ([]TokenInfo, error) {
	list, err := t.Secrets.List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeBootstrapToken)})
	if err != nil {
		return nil, err
	}
	var valid []TokenInfo
	for _, secret := range list.Items {
		if info := infoOf(&secret); !info.Expired() {
			valid = append(valid, info)
		} else if err := t.Secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return valid, nil
}

// Delete ends a token. Nodes that joined with it stay.
func (t Tokens) Delete(ctx context.Context, id string) error {
	err := t.Secrets.Delete(ctx, tokenSecretPrefix+id, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return health.New("token-unknown", "there is no token with the ID %s", id).Fix("`skerry token list` shows those that there are")
	}
	return err
}

func (t Tokens) password(ctx context.Context, id string) (config.Secret, error) {
	secret, err := t.Secrets.Get(ctx, tokenSecretPrefix+id, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	if err != nil || secret.Type != corev1.SecretTypeBootstrapToken || string(secret.Data[usageKey]) != "true" || infoOf(secret).Expired() {
		return "", err
	}
	password := config.Secret(id + "." + string(secret.Data[secretKey]))
	if _, _, whole := pki.SplitBootstrap(password); !whole {
		return "", nil
	}
	return password, nil
}
