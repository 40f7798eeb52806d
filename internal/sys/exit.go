package sys

import (
	"errors"

	"golang.org/x/sys/unix"
)

// HasExited reports whether a process has, even if nobody has reaped it. It reports
// false if it cannot tell, and if another process has its id by now.
func HasExited(pid int) bool {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return errors.Is(err, unix.ESRCH)
	}
	defer unix.Close(fd)
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	return n > 0
}
