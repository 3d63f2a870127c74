package stack

import (
	"context"
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/test/awsemu"
)

// Mirror writes an association's MirroredAssociation, for a stack that has no webhook to do it.
func (s *Stack) Mirror(ctx context.Context, a awsemu.Association) error {
	object := association.MirroredObject{
		TypeMeta: metav1.TypeMeta{APIVersion: association.APIVersion, Kind: association.MirroredKind},
		Spec: association.MirroredSpec{
			Namespace: a.Namespace, ServiceAccount: a.ServiceAccount, Origin: association.EKS,
			AssociationID: a.ID, RoleARN: a.RoleARN, TargetRoleARN: a.TargetRoleARN,
			CreatedAt: a.Created.Truncate(time.Second), ModifiedAt: a.Modified.Truncate(time.Second),
		},
	}
	object.Metadata.Name = association.MirroredName(object.Account())
	manifest, err := json.Marshal(object)
	if err != nil {
		return err
	}
	return s.Apply(ctx, manifest)
}
