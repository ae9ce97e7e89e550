// Bench puts etcd and Quorate in turn through the experiments of rows.go, and prints a table that
// compares them. Run it through tests/bench/run, which builds what it needs.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"quorate/tests/compat/cluster"
)

// A bench is what all the measurements of one run share.
type bench struct {
	programs cluster.Programs
	dir      string
	floor    string
	chart    string
	rounds   int
	alone    bool
	sizes
}

func main() {
	log.SetFlags(0)
	if len(os.Args) == 4 && os.Args[1] == floodCommand {
		if err := runFlood(os.Args[2], os.Args[3]); err != nil {
			log.Fatal(err)
		}
		return
	}
	var b bench
	flag.IntVar(&b.rounds, "rounds", 3, "report the median of this many rounds")
	flag.BoolVar(&b.alone, "alone", false, "leave etcd out")
	flag.Float64Var(&b.scale, "scale", 1, "multiply each row's number of requests by this")
	flag.IntVar(&b.permissions, "permissions", 10_000, "how many permissions the user with many has")
	flag.IntVar(&b.cycles, "cycles", 1_000, "how often a member is added, promoted and removed")
	flag.IntVar(&b.megabytes, "megabytes", 1_000, "how much data is caught up on, maintained, and restored")
	flag.StringVar(&b.dir, "dir", "", "keep data directories here, on a real disk (default: target/bench)")
	flag.IntVar(&b.minutes, "minutes", 60, "how long the steady writes last")
	flag.StringVar(&b.cgroup, "cgroup", "", "a `directory` of the memory controller, in which the row '^scarce' makes a group")
	flag.StringVar(&b.floor, "floor", "", "the server that does no work")
	flag.StringVar(&b.chart, "chart", "", "draw the CPU per request into this SVG `file`")
	filter := flag.String("rows", "", "run only the rows whose name matches this `regexp`, such as '^put'; the long rows run only if picked, as by '^long'; one that matches nothing lists them all")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q; --rows picks rows", flag.Arg(0))
	}
	if b.rounds < 1 || !b.areValid() {
		log.Fatal("--rounds, --scale, --permissions, --cycles, --megabytes and --minutes must be above zero")
	}
	if err := b.run(*filter); err != nil {
		log.Fatal(err)
	}
}

func (b bench) run(filter string) error {
	selected, err := selectRows(b.rows(), filter)
	if err != nil {
		return err
	}
	if b.cgroup == "" && slices.ContainsFunc(selected, func(r row) bool { return r.name == scarceMemoryRow }) {
		return fmt.Errorf("the row %q needs --cgroup", scarceMemoryRow)
	}
	if _, err := os.Stat(filepath.Dir(b.chart)); err != nil {
		return fmt.Errorf("--chart: %w", err)
	}
	if b.programs, err = cluster.FindPrograms(); err != nil {
		return err
	}
	if err := prepareDir(b.dir); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()

	var results []result
	for _, r := range selected {
		result, err := b.compare(ctx, r)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		} else if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		results = append(results, result)
	}
	printTable(os.Stdout, results)
	if b.chart == "" {
		return nil
	}
	return os.WriteFile(b.chart, []byte(drawChart(results)), 0o644)
}

func (b bench) compare(ctx context.Context, r row) (result, error) {
	res := result{row: r.name}
	servers := []struct {
		name, program string
		experiment    experiment
		rounds        *[]measurement
	}{{"etcd", b.programs.Etcd, r.experiment, &res.etcd}, {"Quorate", b.programs.Quorate, r.experiment, &res.quorate}}
	if r.against != nil {
		servers[0].name, servers[0].program, servers[0].experiment = "baseline", b.programs.Quorate, r.against
	}
	if r.forEtcd != nil {
		servers[0].experiment = r.forEtcd
	}
	if r.quorateOnly || (r.isLong() && r.forEtcd == nil) || b.alone {
		servers = servers[1:]
	}

	if r.hasFloor && !b.alone && b.floor != "" {
		floor := servers[0]
		floor.name, floor.program, floor.rounds = "floor", b.floor, &res.floor
		servers = append(servers, floor)
	}
	if r.isLong() {
		b.rounds = 1
	}

	for round := range b.rounds {
		var turns errgroup.Group
		if r.against == nil {
			turns.SetLimit(1)
		}
		for _, server := range servers {
			turns.Go(func() error {
				m, err := b.measure(ctx, server.program, server.experiment)
				if err != nil {
					return fmt.Errorf("%s: %w", server.name, err)
				}
				if r.against != nil {
					// Two clusters share the device, whose count tells nothing of either.
					m = slices.DeleteFunc(m, func(f figure) bool { return f.name == writtenFigure })
				}
				log.Printf("%s, round %d, %s: %v", r.name, round+1, server.name, m)
				*server.rounds = append(*server.rounds, m)
				return nil
			})
		}
		if err := turns.Wait(); err != nil {
			return res, err
		}
		// Taking turns to go first spreads any drift in the machine's speed over both.
		slices.Reverse(servers)
	}
	return res, nil
}

func selectRows(rows []row, filter string) ([]row, error) {
	pattern, err := regexp.Compile(filter)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	selected := slices.DeleteFunc(rows, func(r row) bool {
		return !pattern.MatchString(r.name) || (filter == "" && (r.isLong() || r.name == scarceMemoryRow))
	})
	if len(selected) == 0 {
		return nil, fmt.Errorf("--rows matches none of these:\n%s", strings.Join(names, "\n"))
	}
	return selected, nil
}

func prepareDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return err
	}
	if fs.Type == unix.TMPFS_MAGIC {
		return fmt.Errorf("%s is in memory, where fsync costs nothing; pass --dir", dir)
	}
	return nil
}
