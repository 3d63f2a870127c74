package association

// IRSA is a role that an annotation or the AWS webhook's ConfigMap gives. No Association has this origin.
const IRSA Origin = "IRSA"

// Sources says which sources have a role for one account.
type Sources struct {
	EKS, IRSA, Declared, Expected bool
}

// Winner returns the source whose role the account's pods get, or "". This is the only statement of their order.
// Within Declared, [Set.Cover] puts an Association before a ClusterAssociation.
func (s Sources) Winner() Origin {
	switch {
	case s.EKS:
		return EKS
	case s.IRSA:
		return IRSA
	case s.Declared:
		return Declared
	case s.Expected:
		return Expected
	}
	return ""
}

// Sources leaves IRSA unset, since that shows on the service account.
func (s *Set) Sources() Sources {
	return Sources{EKS: s.Mirrored.Origin == EKS, Declared: s.Declared.Exists(), Expected: s.Mirrored.Origin == Expected}
}

// InEffect returns the association whose role the agent serves. It is the zero value if there is none.
func (s *Set) InEffect() *Association {
	if s.Sources().Winner() == Declared {
		return &s.Declared
	}
	return &s.Mirrored
}
