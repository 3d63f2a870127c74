package controlplane

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
)

// Admin is the user that may do everything.
const Admin = "admin"

const (
	tokenFile      = "tokens.csv"
	signingKeyFile = "signing.key"
	publicKeysFile = "signing.pub"
)

// User is someone who logs in with a static token.
type User struct {
	Name   string
	Groups []string
}

// Token returns the bearer token of Admin or of one of Config.Users.
func (c *ControlPlane) Token(user string) string { return c.tokens[user] }

// WriteKubeconfig writes a kubeconfig that trusts the cluster's CA.
func (c *ControlPlane) WriteKubeconfig(path, server, token string) error {
	const name = "test"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: server, CertificateAuthorityData: c.CA}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}

func (c *ControlPlane) writeCredentials() error {
	addresses := []net.IP{net.IPv4(127, 0, 0, 1), net.IPv4(10, 96, 0, 1)}
	chain, key, err := cert.GenerateSelfSignedCertKey(c.config.Address, addresses, []string{"localhost", "kubernetes.default.svc"})
	if err != nil {
		return err
	}
	c.CA, c.CertFile, c.KeyFile, c.Kubeconfig = chain, c.path("serving.crt"), c.path("serving.key"), c.path("kubeconfig")

	c.tokens = map[string]string{}
	var table strings.Builder
	for _, user := range append([]User{{Admin, []string{"system:masters"}}}, c.config.Users...) {
		c.tokens[user.Name] = rand.Text()
		groups := append([]string{"system:authenticated"}, user.Groups...)
		fmt.Fprintf(&table, "%s,%s,%[2]s,%q\n", c.tokens[user.Name], user.Name, strings.Join(groups, ","))
	}
	return errors.Join(
		os.WriteFile(c.CertFile, chain, 0o600),
		os.WriteFile(c.KeyFile, key, 0o600),
		os.WriteFile(c.path(tokenFile), []byte(table.String()), 0o600),
		c.WriteKubeconfig(c.Kubeconfig, c.URL, c.Token(Admin)),
		c.addSigningKey(),
	)
}

func (c *ControlPlane) addSigningKey() error {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return err
	}
	c.keysMu.Lock()
	defer c.keysMu.Unlock()
	c.keys = slices.Insert(c.keys, 0, key)
	var public []byte
	for _, k := range c.keys {
		der, err := x509.MarshalPKIXPublicKey(&k.PublicKey)
		if err != nil {
			return err
		}
		public = append(public, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})...)
	}
	private := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	return errors.Join(os.WriteFile(c.path(signingKeyFile), private, 0o600), os.WriteFile(c.path(publicKeysFile), public, 0o600))
}

// RotateSigningKey restarts the API server with a new signing key. Older tokens stay valid, as on EKS.
func (c *ControlPlane) RotateSigningKey(ctx context.Context) error {
	c.StopAPIServer()
	if err := c.addSigningKey(); err != nil {
		return err
	}
	return c.StartAPIServer(ctx)
}

// SigningKey returns the key that signs tokens now, for tests that need a token the API server would not issue.
func (c *ControlPlane) SigningKey() *rsa.PrivateKey {
	c.keysMu.Lock()
	defer c.keysMu.Unlock()
	return c.keys[0]
}

// PublicKeys returns every key that has signed tokens, newest first. It needs no API server.
func (c *ControlPlane) PublicKeys() []*rsa.PublicKey {
	c.keysMu.Lock()
	defer c.keysMu.Unlock()
	keys := make([]*rsa.PublicKey, len(c.keys))
	for i, key := range c.keys {
		keys[i] = &key.PublicKey
	}
	return keys
}
