package joinapi

import (
	"context"
	"crypto/tls"
	"net/http"
	"time"

	"skerry/pkg/pki"
)

// Skew returns how far this machine's clock is at least ahead of that of the server at address, or
// behind it if negative. It sends no secret and checks no certificate, which a wrong clock would fail.
func Skew(ctx context.Context, address string) (time.Duration, error) {
	client := newClient(pki.Token{}, &tls.Config{InsecureSkipVerify: true})
	defer client.Close()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+PingPath, nil)
	if err != nil {
		return 0, err
	}
	asked := time.Now()
	response, err := client.http.Do(request)
	if err != nil {
		return 0, withoutURL(err)
	}
	_ = response.Body.Close()
	theirs, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil {
		return 0, err
	}
	// The header was written at some time during the call, and is rounded down to a second.
	return max(asked.Sub(theirs)-time.Second, 0) + min(time.Since(theirs), 0), nil
}
