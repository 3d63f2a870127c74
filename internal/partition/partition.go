// Package partition relates AWS regions to partitions. The SDK keeps its own table private.
package partition

import "strings"

type entry struct {
	name, prefix, home string
}

// table ends with the commercial partition, which has every other region.
func table() []entry {
	return []entry{
		{"aws-cn", "cn-", "cn-north-1"},
		{"aws-us-gov", "us-gov-", "us-gov-west-1"},
		{"aws-iso", "us-iso-", "us-iso-east-1"},
		{"aws-iso-b", "us-isob-", "us-isob-east-1"},
		{"aws-iso-e", "eu-isoe-", "eu-isoe-west-1"},
		{"aws-iso-f", "us-isof-", "us-isof-south-1"},
		{"aws-eusc", "eusc-", "eusc-de-east-1"},
		{"aws", "", "us-east-1"},
	}
}

// Of returns the partition of a region.
func Of(region string) string {
	for _, partition := range table() {
		if strings.HasPrefix(region, partition.prefix) {
			return partition.name
		}
	}
	return ""
}

// Region returns a region in a partition: the preferred one if it lies there,
// and else the partition's first. For a partition that is newer than this table
// it trusts the preferred one.
func Region(name, preferred string) string {
	if preferred != "" && Of(preferred) == name {
		return preferred
	}
	for _, partition := range table() {
		if partition.name == name {
			return partition.home
		}
	}
	return preferred
}
