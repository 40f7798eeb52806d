package sys

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// FreeSendMemory returns how much of a socket's send buffer is not in use.
func FreeSendMemory(fd int) (int, error) {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return 0, errno
	}
	return max(int(info[unix.SK_MEMINFO_SNDBUF])-int(info[unix.SK_MEMINFO_WMEM_QUEUED]), 0), nil
}
