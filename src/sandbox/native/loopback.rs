//! The loopback device of a step that has no network.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use rustix::net::{AddressFamily, SendFlags, SocketType, send, socket};

use crate::model::contract::EXTRA_ADDRESSES;

/// Linux gives the loopback device this index in every network namespace.
const INDEX: u32 = 1;

pub fn raise() -> io::Result<()> {
    let socket = socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    // SAFETY: all zeros is a valid `ifreq`, and the call reads one `ifreq`.
    let result = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    if result != 0 {
        return Err(io::Error::last_os_error());
    }
    // The kernel has acted when `send` returns. Its answer is not read, since it may have no IPv6.
    for address in EXTRA_ADDRESSES {
        send(&socket, &new_address(address), SendFlags::empty())?;
    }
    Ok(())
}

/// An `RTM_NEWADDR` message.
fn new_address(address: IpAddr) -> Vec<u8> {
    let (family, octets) = match address {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_CREATE) as u16;
    [
        &(28 + octets.len() as u32).to_ne_bytes()[..],
        &libc::RTM_NEWADDR.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        &[family as u8, 8 * octets.len() as u8, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_HOST],
        &INDEX.to_ne_bytes(),
        &(4 + octets.len() as u16).to_ne_bytes(),
        &libc::IFA_LOCAL.to_ne_bytes(),
        &octets,
    ]
    .concat()
}
