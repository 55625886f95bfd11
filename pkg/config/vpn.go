package config

import (
	"errors"
	"net/url"
	"strings"
)

// VPN is the content of vpn-auth.
type VPN struct {
	Provider   string
	JoinKey    Secret
	ControlURL string
	ExtraArgs  []string
}

// ParseVPNAuth reads name=tailscale,joinKey=KEY[,controlServerURL=URL][,extraArgs=ARGS]. Its
// errors quote nothing from the text.
func ParseVPNAuth(text Secret) (VPN, error) {
	var vpn VPN
	fields, extra, _ := strings.Cut(strings.TrimSpace(text.Reveal()), "extraArgs=")
	vpn.ExtraArgs = strings.Fields(extra)
	for field := range strings.SplitSeq(fields, ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(field), "=")
		switch name {
		case "":
		case "name":
			vpn.Provider = value
		case "joinKey":
			vpn.JoinKey = Secret(value)
		case "controlServerURL":
			u, err := url.Parse(value)
			if err != nil || u.Host == "" || (u.Scheme != "https" && u.Scheme != "http") {
				return VPN{}, errors.New("write controlServerURL as https://HOST")
			}
			vpn.ControlURL = value
		default:
			return VPN{}, errors.New("use only the fields name, joinKey, controlServerURL and, last, extraArgs")
		}
	}
	if vpn.Provider != "tailscale" {
		return VPN{}, errors.New("begin it with name=tailscale, the one provider")
	}
	if vpn.JoinKey == "" {
		return VPN{}, errors.New("add joinKey=KEY")
	}
	return vpn, nil
}

func checkVPNAuth(text string) (Secret, error) {
	_, err := ParseVPNAuth(Secret(text))
	return Secret(text), err
}
