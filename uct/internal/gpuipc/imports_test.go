package gpuipc

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// withConn runs test in a synctest bubble, where synctest.Wait waits for the unimports.
func withConn(t *testing.T, test func(t *testing.T, d *fakeDriver, c *conn)) {
	synctest.Test(t, func(t *testing.T) {
		d := newDriver()
		test(t, d, d.connect(t, otherPeer))
	})
}

func TestWorkersShareOneImport(t *testing.T) {
	withConn(t, func(t *testing.T, d *fakeDriver, c *conn) {
		touch(t, c, keyOf(1, 1))
		touch(t, c, keyOf(1, 1))
		touch(t, d.connect(t, otherPeer), keyOf(1, 1))
		d.expect(t, 1, 1)
	})
}

func TestExportersDoNotShareIDs(t *testing.T) {
	withConn(t, func(t *testing.T, d *fakeDriver, c *conn) {
		touch(t, c, keyOf(1, 1))
		touch(t, d.connect(t, processID{3}), keyOf(1, 1))
		d.expect(t, 2, 2)
		c.Trim()
		synctest.Wait()
	})
}

func TestTrimKeepsWhatIsInUse(t *testing.T) {
	withConn(t, func(t *testing.T, d *fakeDriver, c *conn) {
		touch(t, c, keyOf(1, 1))
		held := hold(t, c, keyOf(2, 2))
		_, err := held.Map()
		require.NoError(t, err, "a second Map")
		assert.False(t, c.Trim())
		synctest.Wait()
		d.expect(t, 2, 1)

		require.NoError(t, held.Close())
		assert.True(t, c.Trim())
		synctest.Wait()
		d.expect(t, 2, 0)
	})
}

func TestOnlyAConflictingImportWaitsForAnUnimport(t *testing.T) {
	for name, conflicting := range map[string]*key{"same handle": keyOf(1, 1), "reused range": keyOf(3, 1)} {
		t.Run(name, func(t *testing.T) {
			withConn(t, func(t *testing.T, d *fakeDriver, c *conn) {
				d.busy = make(chan struct{})
				touch(t, c, keyOf(1, 1))
				c.Trim()
				touch(t, c, keyOf(2, 2))

				go touch(t, c, conflicting)
				synctest.Wait()
				d.expect(t, 2, 2)
				close(d.busy)
				synctest.Wait()
				d.expect(t, 3, 2)
			})
		})
	}
}

func TestAReusedRangeDropsItsOldMapping(t *testing.T) {
	withConn(t, func(t *testing.T, d *fakeDriver, c *conn) {
		for id := range 3 {
			touch(t, c, keyOf(id, id))
		}
		straddling := keyOf(3, 0)
		straddling.base += page / 2
		touch(t, c, straddling)
		d.expect(t, 4, 2)
	})
}

func TestTheLeastRecentlyUsedMappingGoesFirst(t *testing.T) {
	withConn(t, func(t *testing.T, d *fakeDriver, c *conn) {
		for id := 1; id <= 2*maxMappings; id++ {
			touch(t, c, keyOf(0, 0))
			touch(t, c, keyOf(id, id))
		}
		synctest.Wait()
		d.expect(t, 2*maxMappings+1, maxMappings)
	})
}

func TestMappingsInUseMayExceedTheBound(t *testing.T) {
	withConn(t, func(t *testing.T, d *fakeDriver, c *conn) {
		const n = maxMappings + 10
		var held [n]io.Closer
		for id := range n {
			held[id] = hold(t, c, keyOf(id, id))
		}
		synctest.Wait()
		d.expect(t, n, n)
		for _, r := range held {
			require.NoError(t, r.Close())
		}
		synctest.Wait()
		d.expect(t, n, maxMappings)
	})
}

func TestImportsDoNotOutrunUnimports(t *testing.T) {
	withConn(t, func(t *testing.T, d *fakeDriver, c *conn) {
		d.busy = make(chan struct{})
		go func() {
			for id := range 3 * maxMappings {
				touch(t, c, keyOf(id, id))
			}
		}()
		synctest.Wait()
		d.expect(t, 2*maxMappings, 2*maxMappings)
		close(d.busy)
		synctest.Wait()
		d.expect(t, 3*maxMappings, maxMappings)
	})
}

func TestAFailedImportIsTriedAgainWithoutIdleMappings(t *testing.T) {
	withConn(t, func(t *testing.T, d *fakeDriver, c *conn) {
		d.limit = 1
		touch(t, c, keyOf(1, 1))
		defer hold(t, c, keyOf(2, 2)).Close()
		_, err := mapKey(c, keyOf(3, 3))
		assert.ErrorContains(t, err, "too many mappings")
	})
}

func TestAKeyCannotStretchAnAllocation(t *testing.T) {
	withConn(t, func(t *testing.T, _ *fakeDriver, c *conn) {
		stretched := keyOf(1, 1)
		stretched.size++
		_, err := mapKey(c, stretched)
		assert.ErrorContains(t, err, "claims more")

		defer hold(t, c, keyOf(1, 1)).Close()
		_, err = mapKey(c, stretched)
		assert.ErrorContains(t, err, "disagrees")
	})
}

func TestCloseDoesNotWaitForABusyGPUButANewConnDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDriver()
		d.busy = make(chan struct{})
		i := d.newIface()
		first, err := i.Connect(t.Context(), linkTo(otherPeer, ourGPU))
		require.NoError(t, err)
		touch(t, first.(*conn), keyOf(1, 1))
		require.NoError(t, first.Close())
		require.NoError(t, i.Close())

		second := d.connect(t, otherPeer)
		go touch(t, second, keyOf(1, 1))
		synctest.Wait()
		d.expect(t, 1, 1)
		close(d.busy)
		synctest.Wait()
		d.expect(t, 2, 1)
	})
	assert.Empty(t, exporters)
}

func TestAnImportGivesUpOnAStalledUnimportAndWaitsOnlyOnce(t *testing.T) {
	withConn(t, func(t *testing.T, d *fakeDriver, c *conn) {
		d.busy = make(chan struct{})
		touch(t, c, keyOf(1, 1))
		start := time.Now()
		for range 3 {
			_, err := mapKey(c, keyOf(2, 1))
			assert.ErrorIs(t, err, errBusy)
		}
		assert.Equal(t, unimportTimeout, time.Since(start))
		touch(t, c, keyOf(3, 3))

		close(d.busy)
		synctest.Wait()
		touch(t, c, keyOf(2, 1))
		touch(t, c, keyOf(4, 1))
	})
}

func TestFreedMemoryIsUnmappedOnceItIsIdle(t *testing.T) {
	withConn(t, func(t *testing.T, d *fakeDriver, c *conn) {
		touch(t, c, keyOf(1, 1))
		touch(t, c, keyOf(2, 2))
		held := hold(t, c, keyOf(3, 3))
		c.onControl(controlMsg{event: freedHandle, identity: identity{id: 1}})
		c.onControl(controlMsg{event: freedHandle, identity: identity{id: 3}})
		synctest.Wait()
		d.expect(t, 3, 2)
		require.NoError(t, held.Close())
		synctest.Wait()
		d.expect(t, 3, 1)
	})
}
