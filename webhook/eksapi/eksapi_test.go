package eksapi_test

import (
	"context"
	"net/http/httptest"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/webhook/eksapi"
	"podcreds.io/podcreds/webhook/names"
)

func TestADenialDropsTheCredentials(t *testing.T) {
	emulator := awsemu.New(awsemu.Config{})
	server := httptest.NewServer(emulator)
	defer server.Close()
	emulator.Associate("shop", "web", "web")
	roles := []string{emulator.PutRole(awsemu.Role{ARN: "wrong"}), emulator.PutRole(awsemu.Role{ARN: "right", Allow: []string{awsemu.ListAssociations}})}
	fetches := 0
	client := eksapi.New(aws.Config{
		Region: awsemu.Region, BaseEndpoint: &server.URL,
		Credentials: aws.NewCredentialsCache(aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			session := emulator.Login(roles[min(fetches, 1)])
			fetches++
			return aws.Credentials{AccessKeyID: session.AccessKeyID, SecretAccessKey: session.SecretAccessKey, SessionToken: session.SessionToken}, nil
		})),
	}, awsemu.Cluster)

	if _, err := client.List(t.Context(), names.Scope{}, ""); eksapi.Classify(err) != eksapi.Denied {
		t.Fatalf("with the wrong role: %v", err)
	}
	for range 2 {
		if page, err := client.List(t.Context(), names.Scope{Namespace: "shop"}, ""); err != nil || len(page.Entries) != 1 || fetches != 2 {
			t.Errorf("after the change of role: %v, %v, with %d fetches of credentials", page, err, fetches)
		}
	}
}
