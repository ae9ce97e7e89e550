package backup

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// asking starts a command on a terminal, and returns once it waits for its answer.
func (c command) asking() (answer func(string) outcome) {
	t := c.t
	t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { keyboard.Close() })
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer terminal.Close()

	c.Stdin = terminal
	c.start().awaitStderr("[y/N]")
	return func(line string) outcome {
		t.Helper()
		_, err := fmt.Fprintln(keyboard, line)
		require.NoError(t, err)
		return c.wait()
	}
}

func TestUndoShowsItsChangesAndMakesThemOnlyAfterAYes(t *testing.T) {
	t.Parallel()
	s := start(t)
	moment, now := s.fill(), s.makeMistake()
	for _, refusal := range []string{"", "n"} {
		ended := s.undo("app/", toRevision(moment)).asking()(refusal)
		require.Equal(t, 1, ended.code)
		require.Contains(t, ended.stdout, mistakeListed)
		require.Equal(t, now, s.revision())
	}
	require.Zero(t, s.undo("app/", toRevision(moment)).asking()("y").code)
	require.Equal(t, beforeMistake, s.values("app/"))
}

func TestUndoLeavesAndNamesTheKeysThatChangeWhileItAsks(t *testing.T) {
	t.Parallel()
	s := start(t)
	lease := s.grant()
	s.putLeased("app/leased", "old", lease)
	s.put("app/quiet", "old")
	moment := s.fill()
	s.makeMistake()
	s.deletePrefix("app/leased")
	s.put("app/quiet", "new")

	answer := s.undo("app/", toRevision(moment)).asking()
	raced := []string{"app/changed", "app/created", "app/deleted"}
	want := map[string]string{"app/quiet": "old", "app/same": "old"}
	for _, key := range raced {
		s.put(key, "meanwhile")
		want[key] = "meanwhile"
	}
	s.revoke(lease)
	ended := answer("y")

	require.Equal(t, 1, ended.code)
	require.Equal(t, want, s.values("app/"))
	require.Contains(t, ended.stdout, "Made 1 of 5 changes.")
	for _, key := range append(raced, "app/leased") {
		require.Contains(t, ended.stderr, "meanwhile: "+key+"\n")
	}
}
