package pki

import (
	"slices"
	"strconv"
	"strings"
)

const (
	adminUser  = "system:admin"
	adminGroup = "system:masters"
	// generationGroup, with a number, is in an admin's certificate that was issued after a rotation.
	generationGroup = "skerry:kubeconfig:"
	// serverGroup is in the certificate with which a server applies manifests and charts. No kubeconfig has it.
	serverGroup = "skerry:servers"
)

// AdminGeneration counts the rotations of the admin's certificate. Kubernetes cannot revoke one, so the
// apiserver refuses those of an earlier generation.
type AdminGeneration int

// Identity returns that of the admin's kubeconfig.
func (g AdminGeneration) Identity() Identity {
	id := Identity{Name: adminUser, Groups: []string{adminGroup}}
	if g > 0 {
		id.Groups = append(id.Groups, generationGroup+strconv.Itoa(int(g)))
	}
	return id
}

// ServerAsAdmin returns the identity with which a server itself acts as the admin.
func ServerAsAdmin() Identity {
	return Identity{Name: adminUser, Groups: []string{adminGroup, serverGroup}}
}

// GenerationOf returns that of an admin with these groups.
func GenerationOf(groups []string) AdminGeneration {
	for _, group := range groups {
		if text, found := strings.CutPrefix(group, generationGroup); found {
			number, _ := strconv.Atoi(text) // What is no number is older than any.
			return AdminGeneration(number)
		}
	}
	return 0
}

// Ends reports whether a user is the admin of an earlier generation.
func (g AdminGeneration) Ends(user string, groups []string) bool {
	return g > 0 && user == adminUser && slices.Contains(groups, adminGroup) && !slices.Contains(groups, serverGroup) && GenerationOf(groups) < g
}
