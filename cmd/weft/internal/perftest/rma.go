package perftest

// A put or get does not notify its target. So if each message has its own content, the test runs in
// steps of one window. The two sides use the target's slots alternately, and each signals the other
// when it has finished:
//
//	put: client puts, flushes -> signal -> server reads -> signal
//	get: server writes -> signal -> client gets -> signal, client reads

// rmaStep moves the next count messages, at most a window. The round ends with them
// if last is set.
type rmaStep func(count int, last bool) error

func (s *side) stepLoop(step rmaStep) loop {
	return func(n int) error {
		for i := 0; i < n; i += s.window {
			if err := s.tick(i); err != nil {
				return err
			}
			if err := step(min(s.window, n-i), i+s.window >= n); err != nil {
				return err
			}
		}
		return nil
	}
}

// burst runs op in the first count slots together.
func (s *side) burst(op operation, count int, last bool) error {
	for slot := range count {
		opts := s.optionsFor(slot, count)
		if !last {
			opts = nil
		}
		if err := op.post(slot, opts); err != nil {
			return err
		}
	}
	for slot := range count {
		if err := op.wait(slot); err != nil {
			return err
		}
	}
	return nil
}

// initiatorLoop returns the loop of a client whose peer only waits for the end.
func (s *side) initiatorLoop(r remote, op operation) loop {
	return func(n int) error {
		if err := s.repeat(op, n); err != nil {
			return err
		}
		return s.flushAndSignal(r)
	}
}

// idleTargetLoop is the loop of a target that only waits for the end of the round.
func (s *side) idleTargetLoop(int) error { return s.awaitSignal() }

// putStep fills the peer's slots and signals the peer.
func (s *side) putStep(r remote, put operation, out *sendBuffers, count int, last bool) error {
	if err := out.writeFirst(count); err != nil {
		return err
	}
	if err := s.burst(put, count, last); err != nil {
		return err
	}
	return s.flushAndSignal(r)
}

// readStep waits for the peer's putStep, and reads the messages.
func (s *side) readStep(in *recvBuffers, count int) error {
	if err := s.awaitSignal(); err != nil {
		return err
	}
	return in.readFirst(count)
}

func putBandwidth(s *side) (loop, error) {
	if s.role == server {
		return putTarget(s)
	}
	out, err := s.newSendBuffers()
	if err != nil {
		return nil, err
	}
	r, err := s.attach()
	if err != nil {
		return nil, err
	}
	put := r.puts(&out.buffers, s.spec.slotLayoutOf(s.spec.RecvLayout))
	if !out.rewrites {
		return s.initiatorLoop(r, put), nil
	}
	return s.stepLoop(func(count int, last bool) error {
		if err := s.putStep(r, put, out, count, last); err != nil {
			return err
		}
		return s.awaitSignal()
	}), nil
}

func putTarget(s *side) (loop, error) {
	in, err := s.newRecvBuffers()
	if err != nil {
		return nil, err
	}
	if _, err := s.exposeAndAttach(in.block); err != nil || !in.rewrites {
		return s.idleTargetLoop, err
	}
	return s.stepLoop(func(count int, _ bool) error {
		if err := s.readStep(in, count); err != nil {
			return err
		}
		return s.signal()
	}), nil
}

func getBandwidth(s *side) (loop, error) {
	if s.role == server {
		return getTarget(s)
	}
	local, err := s.newBuffers(s.spec.SendMemory, s.spec.SendLayout)
	if err != nil {
		return nil, err
	}
	r, err := s.attach()
	if err != nil {
		return nil, err
	}
	in := &recvBuffers{local}
	get := r.gets(&in.buffers, s.spec.slotLayoutOf(s.spec.RecvLayout))
	if !in.rewrites {
		return s.initiatorLoop(r, get), nil
	}
	return s.stepLoop(func(count int, last bool) error {
		if err := s.awaitSignal(); err != nil {
			return err
		}
		if err := s.burst(get, count, last); err != nil {
			return err
		}
		if err := s.signal(); err != nil {
			return err
		}
		return in.readFirst(count)
	}), nil
}

func getTarget(s *side) (loop, error) {
	exposed, err := s.newBuffers(s.spec.RecvMemory, s.spec.RecvLayout)
	if err != nil {
		return nil, err
	}
	out := &sendBuffers{exposed}
	if _, err := s.exposeAndAttach(out.block); err != nil || !out.rewrites {
		return s.idleTargetLoop, err
	}
	return s.stepLoop(func(count int, _ bool) error {
		if err := out.writeFirst(count); err != nil {
			return err
		}
		if err := s.signal(); err != nil {
			return err
		}
		return s.awaitSignal()
	}), nil
}

func putLatency(s *side) (loop, error) {
	out, in, err := s.newSendRecvBuffers()
	if err != nil {
		return nil, err
	}
	sent, seen := newFlag(out.block, out.lastByte()), newFlag(in.block, in.lastByte())
	if err := seen.set(0); err != nil {
		return nil, err
	}
	r, err := s.exposeAndAttach(in.block)
	if err != nil {
		return nil, err
	}
	put := r.puts(&out.buffers, in.slotLayout)
	if !out.rewrites {
		return (&memoryPingPong{side: s, remote: r, op: put, sent: sent, seen: seen}).run, nil
	}
	// The last byte of a put may arrive before the others, so polling it does not show that the
	// whole message has arrived.
	return s.stepLoop(func(_ int, last bool) error {
		if s.role == server {
			if err := s.readStep(in, 1); err != nil {
				return err
			}
		}
		if err := s.putStep(r, put, out, 1, last); err != nil || s.role == server {
			return err
		}
		return s.readStep(in, 1)
	}), nil
}
