// Package link gives the node the addresses at which pods expect the agent.
package link

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"podcreds.io/podcreds/internal/podidentity"
)

// Name is the AWS agent's too, so either agent works with the link that the other made.
const Name = "pod-id-link0"

// Ensure adds whatever is missing of the link and its addresses. It removes and
// replaces nothing, so it is safe beside an agent that is serving.
func Ensure(log *slog.Logger) error {
	link, err := ensureLink()
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err == nil {
		err = ensureAddress(link, netip.MustParseAddr(podidentity.IPv4), 0)
	}
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("set up link %s: %w: the container needs NET_ADMIN and hostNetwork", Name, err)
	}
	if err != nil {
		return fmt.Errorf("set up link %s: %w", Name, err)
	}
	// Duplicate address detection would make the agent's first bind fail.
	if err := ensureAddress(link, netip.MustParseAddr(podidentity.IPv6), unix.IFA_F_NODAD); err != nil {
		log.Info("IPv6 is not available, so the link has only its IPv4 address", "reason", err)
	}
	log.Info("link is ready", "link", Name, "type", link.Type())
	return nil
}

func ensureLink() (netlink.Link, error) {
	link, err := netlink.LinkByName(Name)
	if !errors.As(err, &netlink.LinkNotFoundError{}) {
		return link, err
	}
	attributes := netlink.NewLinkAttrs()
	attributes.Name = Name
	err = netlink.LinkAdd(&netlink.Dummy{LinkAttrs: attributes})
	if errors.Is(err, unix.EOPNOTSUPP) {
		// Some kernels have no dummy links. A bridge with no ports holds addresses as well.
		err = netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attributes})
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, err
	}
	return netlink.LinkByName(Name)
}

func ensureAddress(link netlink.Link, address netip.Addr, flags int) error {
	bits := address.BitLen()
	err := netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(bits, bits)}, Flags: flags})
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}
