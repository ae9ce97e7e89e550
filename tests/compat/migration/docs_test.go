package migration

// Follows the procedures of docs/migrating.md.

import (
	"context"
	"errors"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster/clustertest"
)

// move runs the blocks of one direction, and stops the old server where the text says to.
func (o operator) move(blocks []string, stopOld func()) (stopNew func()) {
	o.t.Helper()
	save, restore, start, compare := blocks[0], blocks[1], blocks[2], blocks[3]
	_, hash, _ := strings.Cut(o.run(save), "\n")
	require.Regexp(o.t, `^http://\S+, \d+`, hash)
	stopOld()
	o.run(restore)
	stopNew = o.serve(start)
	require.Equal(o.t, hash, o.run(compare))
	return stopNew
}

// followTheOfflineMove starts from the etcd in that directory, and goes there, back and there again.
func followTheOfflineMove(t *testing.T, release, etcdDir string) {
	blocks := blocksUnder(t, "Moving offline")
	require.Len(t, blocks, 8)
	o, client := newOperator(t, release, etcdDir).onNewMember("")
	o = o.aimedAt(client)
	const read = "etcdctl get --prefix from/ --print-value-only"

	stop := o.serve(`etcd --config-file "$config"`)
	o.run("etcdctl put from/1 etcd")
	stop = o.move(blocks[:4], stop)
	require.Equal(t, "etcd\n", o.run(read))
	o.run("etcdctl put from/2 quorate")

	stop = o.move(blocks[4:], stop)
	require.Contains(t, o.run("etcdctl endpoint status -w json"), `"version":"`+release+".")
	require.Equal(t, "etcd\nquorate\n", o.run(read))

	o.run(`etcdctl put from/3 again; rm -r "$data_dir.etcd-member"`)
	o.move(blocks[:4], stop)
	// Only Quorate has this call.
	require.Contains(t, o.run("quorate history from/3"), "from/3")
	require.Equal(t, "etcd\nquorate\nagain\n", o.run(read))
}

func TestTheOfflineMoveWorksAsTheDocsHaveIt(t *testing.T) {
	t.Parallel()
	followTheOfflineMove(t, "3.7", filepath.Dir(etcd(t)))
}

var isReadyToPromote = regexp.MustCompile(`(?s)Phase: +following.*Hashes: +agree.*Direct clients: none`)

// followTheLiveMove starts from the etcd in that directory, and goes there and back.
func followTheLiveMove(t *testing.T, release, etcdDir string) {
	there, back := blocksUnder(t, "Moving with no outage"), blocksUnder(t, "Going back with no outage")
	require.Len(t, there, 4)
	require.Len(t, back, 5)
	o := newOperator(t, release, etcdDir)
	onSource, source := o.onNewMember("")
	onStandby, standby := o.onNewMember("standby-of: " + source)
	onTarget, target := o.onNewMember("")
	o = onTarget.with("source="+source, "standby="+standby, "target="+target)

	stopSource := onSource.aimedAt(source).serve(`etcd --config-file "$config"`)
	o.aimedAt(source).run("etcdctl put from/1 etcd")
	start, status, promote, list := there[0], there[1], there[2], there[3]
	stopStandby := onStandby.aimedAt(standby).serve(start)
	o.aimedAt(standby).run("etcdctl put from/2 standby")
	clustertest.Await(t, func(context.Context) error {
		if output := o.run(status); !isReadyToPromote.MatchString(output) {
			return errors.New(output)
		}
		return nil
	})
	o.run(promote)
	stopSource()
	require.Equal(t, []string{"from/1", "from/2"}, strings.Fields(o.run(list)))

	save, restore, start, feed, list := back[0], back[1], back[2], back[3], back[4]
	o.run(save)
	o.aimedAt(standby).run("etcdctl put from/3 primary")
	o.run(restore)
	o.aimedAt(target).serve(start)
	o.run(feed)
	o.aimedAt(standby).run("etcdctl put from/4 forwarded")
	stopStandby()
	require.Equal(t, []string{"from/1", "from/2", "from/3", "from/4"}, strings.Fields(o.run(list)))
	require.Equal(t, "etcd\nstandby\nprimary\nforwarded\n", o.aimedAt(target).run("etcdctl get --prefix from/ --print-value-only"))
}

func TestTheLiveMoveWorksAsTheDocsHaveIt(t *testing.T) {
	t.Parallel()
	followTheLiveMove(t, "3.7", filepath.Dir(etcd(t)))
}
