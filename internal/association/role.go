package association

import (
	"path"
	"strings"
)

// SameRole compares two roles' ARNs. A name is unique in an AWS account, whatever its case and its path, which EKS Auth does not tell.
func SameRole(a, b string) bool {
	accountA, nameA, _ := strings.Cut(a, ":role/")
	accountB, nameB, _ := strings.Cut(b, ":role/")
	return accountA == accountB && strings.EqualFold(path.Base(nameA), path.Base(nameB))
}
