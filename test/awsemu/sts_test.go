package awsemu_test

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/sts"

	"podcreds.io/podcreds/test/awsemu"
)

func TestWebIdentityThenTargetRole(t *testing.T) {
	f := start(t)
	ctx := t.Context()
	first := f.PutRole(awsemu.Role{ARN: "first", TrustAccounts: []string{"ns/other"}})
	target := f.PutRole(awsemu.Role{ARN: "arn:aws:iam::444455556666:role/path/target", TrustRoles: []string{first}, ExternalID: "shared"})
	api := sts.NewFromConfig(f.with("", "", ""))
	web := &sts.AssumeRoleWithWebIdentityInput{RoleArn: &first, RoleSessionName: new("web"), WebIdentityToken: f.token(nil), DurationSeconds: new(int32(7200))}

	_, err := api.AssumeRoleWithWebIdentity(ctx, web)
	f.want(err, "AccessDenied")
	f.PutRole(awsemu.Role{ARN: first, TrustAccounts: []string{"ns/*"}})
	_, err = api.AssumeRoleWithWebIdentity(ctx, web)
	f.want(err, "ValidationError")
	web.DurationSeconds = nil
	one, err := api.AssumeRoleWithWebIdentity(ctx, web)
	f.want(err, "")
	f.Set(func(s *awsemu.Settings) { s.ProviderAudiences = []string{awsemu.IRSAAudience} })
	_, err = api.AssumeRoleWithWebIdentity(ctx, web)
	f.want(err, "InvalidIdentityToken")

	api = sts.NewFromConfig(f.with(*one.Credentials.AccessKeyId, *one.Credentials.SecretAccessKey, *one.Credentials.SessionToken))
	chain := &sts.AssumeRoleInput{RoleArn: &target, RoleSessionName: new("chained")}
	_, err = api.AssumeRole(ctx, chain)
	f.want(err, "AccessDenied")
	chain.ExternalId = new("shared")
	two, err := api.AssumeRole(ctx, chain)
	f.want(err, "")

	api = sts.NewFromConfig(f.with(*two.Credentials.AccessKeyId, *two.Credentials.SecretAccessKey, *two.Credentials.SessionToken))
	identity, err := api.GetCallerIdentity(ctx, nil)
	f.want(err, "")
	session, _ := f.Session(*two.Credentials.AccessKeyId)
	if *identity.Arn != "arn:aws:sts::444455556666:assumed-role/target/chained" || session.PodUID != "uid-0" {
		t.Errorf("identity %s, traced to pod %q", *identity.Arn, session.PodUID)
	}
}
