package multihost

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/step"
)

// The first call that has CUDA buffers on all ranks sets the backend up, in these steps:
//
//	1. all ranks have made the call
//	2. all have opened their GPUs
//	3. they exchange the keys of their images, and say whether they could map those of their host
//	4. they say from which size their NICs have GPUDirect
//
// Loading kernels and mapping memory may wait for all streams, so no stream may be waiting for the
// Comm meanwhile. And no call may be in this rank's staging pipeline afterwards, since other ranks would
// enqueue the same call as kernels. So a rank declines step 2 if it has a posted call in its queue.

// After maxFailedOpens failed set-ups, the backend tries no more. That many let gpu.Device.AwaitStreamIdle
// reach its longest timeout.
const maxFailedOpens = gpu.MaxIdleShift + 2

var errStagedPosts = errors.New("its kernels are set up only by a call that all ranks make in time, and with no other call queued")

// WantsSetUp reports whether a call that is being posted on a stream should be given to SetUpForPost.
func (b *Backend) WantsSetUp(k *op.Call) bool {
	if b.ready.Load() != nil || k.Stream.Dependency != nil || !b.Enabled() {
		return false
	}
	c := b.checkedCopy(k)
	return c != nil && c.HasCUDABuffer()
}

// SetUpForPost tries the set-up within a call that has begun. Outside a Group, it stops waiting for the
// other ranks after Config.PostTimeout. The set-up then continues in the background.
// AddDependency must follow.
func (b *Backend) SetUpForPost(k *op.Call) {
	r := b.runner
	d, declined := gpu.FindDevice(k)
	if declined == nil && b.opened == nil {
		ctx, cancel := r.Monitor.CollScope.Merge(r.Ctx)
		declined = d.AwaitStreamIdle(ctx, k.Stream.Handle, &b.idleTimeouts)
		cancel()
	}
	var timeout <-chan time.Time
	if k.Stream.Ungrouped {
		timeout = time.After(b.config.PostTimeout >> min(b.latePosts, maxLateShift))
	}
	ended, call := make(chan struct{}), *k
	b.settingUp = ended
	go func() {
		defer close(ended)
		b.setUp(call, d, declined)
	}()
	select {
	case <-ended:
	case <-timeout:
		if r.Monitor.HasOtherRankInProcess() { // the ranks may share a goroutine, and would then time out in every call
			b.latePosts++
		}
	}
}

// maxLateShift is how often the timeout of SetUpForPost halves at most.
const maxLateShift = 7

// readyOrDecline returns the resources for a call that is being posted. If the backend is not set up, it
// returns nil, and counts the call in stagedPosts, so that no set-up succeeds before the call runs.
func (b *Backend) readyOrDecline(k *op.Call) *resources {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.postsBlocked != nil {
		postsBlocked := b.postsBlocked
		b.mu.Unlock()
		<-postsBlocked
		b.mu.Lock()
	}
	res := b.ready.Load()
	if res == nil {
		b.stagedPosts++
		k.KernelsDeclined = true
	}
	return res
}

// BeginPosted must come first when the executor runs a call that was posted on a stream.
func (b *Backend) BeginPosted(k *op.Call) {
	if b.settingUp != nil {
		<-b.settingUp
		b.settingUp = nil
	}
	b.ForgetPosted(k)
}

// ForgetPosted takes a posted call out of stagedPosts. It replaces BeginPosted for a call that is refused.
func (b *Backend) ForgetPosted(k *op.Call) {
	if k.KernelsDeclined && b.Enabled() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.stagedPosts--
	}
}

// blockPosts makes readyOrDecline wait until end is called. It fails if a queued call has declined the backend already.
func (b *Backend) blockPosts() (end func(), err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stagedPosts > 0 {
		return func() {}, errStagedPosts
	}
	b.postsBlocked = make(chan struct{})
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		close(b.postsBlocked)
		b.postsBlocked = nil
	}, nil
}

// Preload loads the kernels, so that no set-up has to wait for the streams. Any goroutine may call it.
func (b *Backend) Preload(device int) {
	if !b.Enabled() {
		return
	}
	d, err := gpu.DeviceAt(device)
	if err == nil {
		_ = d.Driver.Prepare(device) // the set-up reports the same error
	}
}

// SetUp is setUp within a call of the kind op.SetUpGPU.
func (b *Backend) SetUp(d *gpu.Device, declined error) {
	b.setUp(op.Call{Signature: op.Signature{Kind: op.SetUpGPU}}, d, declined)
}

// setUp sets b.ready on all ranks, or on none. declined is this rank's reason not to use
// the backend. If that is nil, d is its GPU.
func (b *Backend) setUp(k op.Call, d *gpu.Device, declined error) {
	r := b.runner
	defer r.SetSignature(&k.Signature)
	own := k.Signature
	own.Flags |= op.OnKernels
	r.SetSignature(&own)
	r.CheckSignatures()
	if r.BackendsDiffer() {
		r.Monitor.WarnOnce(gpu.StagedWarning, r.Err)
		r.Err = nil
		return
	}
	if !r.OK() {
		return
	}
	end, queued := b.blockPosts()
	defer end()
	anyQueued := b.anyRank(queued != nil)
	if anyQueued {
		r.Monitor.WarnOnce(gpu.StagedWarning, errStagedPosts)
		return
	}
	if declined == nil && b.opened == nil && r.OK() {
		ctx, cancel := r.Monitor.CollScope.Merge(r.Ctx)
		defer cancel()
		b.opened, declined = open(ctx, d, r)
	}
	r.CheckAborted()
	anyDeclined := b.anyRank(declined != nil)
	if anyDeclined {
		b.failedOpens++
		b.gaveUp.Store(b.failedOpens >= maxFailedOpens)
		r.Monitor.WarnOnce(gpu.StagedWarning, cmp.Or(declined, errors.New("another rank cannot use its GPU's kernels, and logs why")))
		return
	}
	b.shareImages(b.opened)
	b.findGPUDirect(b.opened)
	if r.OK() {
		b.ready.Store(b.opened)
	}
}

// anyRank is a step that reports whether any rank has passed true. It returns false if the call has failed.
func (b *Backend) anyRank(own bool) bool {
	word := 0
	if own {
		word = 1
	}
	return slices.ContainsFunc(b.runner.AllGatherWords(word), func(w step.Words) bool { return w[0] != 0 })
}
