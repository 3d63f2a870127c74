// Command roots prints the image's CA bundle: Mozilla's roots at the version in
// go.mod, so that an image never depends on what its build machine trusts.
package main

import (
	"encoding/pem"
	"log"
	"os"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

func main() {
	for root := range bundle.Roots() {
		// PEM cannot carry a constraint, so such a root would be trusted too far.
		if root.Constraint != nil {
			continue
		}
		if err := pem.Encode(os.Stdout, &pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate}); err != nil {
			log.Fatal(err)
		}
	}
}
