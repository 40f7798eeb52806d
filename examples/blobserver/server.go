package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

const capacity = 256 << 20

// server hands out its memory from the front, and never reuses any.
type server struct {
	region *ucp.Region // its key is never given out

	mu     sync.Mutex
	free   ucm.Buffer
	blobs  map[string]ucm.Buffer
	leases map[*ucp.Endpoint]lease
}

// lease is one client's access to one blob.
type lease struct {
	grant *ucp.Region
	// newName is what blob will be called once it is written. A reader has none.
	newName string
	blob    ucm.Buffer
}

// serve runs until ctx ends.
func serve(ctx context.Context, worker *ucp.Worker, listener *ucp.Listener) error {
	memory, err := ucm.Alloc(memtype.Host, capacity)
	if err != nil {
		return err
	}
	region, err := worker.Expose(memory.Buffer(), ucp.Read|ucp.Write)
	if err != nil {
		return errors.Join(err, memory.Free())
	}
	defer func() {
		if region.Close() == nil { // only after a successful Close can no peer access the memory
			_ = memory.Free()
		}
	}()

	s := &server{region: region, free: memory.Buffer(), blobs: map[string]ucm.Buffer{}, leases: map[*ucp.Endpoint]lease{}}
	stop, err := worker.Handle(idRequest, func(m *ucp.ActiveMessage) {
		if err := s.answer(ctx, m); err != nil {
			log.Print(err)
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	for {
		client, err := listener.Accept(ctx)
		if err != nil {
			return err
		}
		go func() {
			<-client.Done()
			s.mu.Lock()
			defer s.mu.Unlock()
			_ = s.revoke(client) // the client is gone, so the error has no receiver
		}()
	}
}

func (s *server) answer(ctx context.Context, m *ucp.ActiveMessage) error {
	var (
		r      request
		answer reply
	)
	err := json.Unmarshal(m.Header(), &r)
	if err == nil {
		answer.Key, err = s.perform(m.From(), r)
	}
	if err != nil {
		answer.Error = err.Error()
	}
	header, err := json.Marshal(answer)
	if err != nil {
		return err
	}
	return m.Reply(ctx, idReply, header, ucm.Buffer{})
}

func (s *server) perform(client *ucp.Endpoint, r request) (key string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := s.leases[client]
	if err := s.revoke(client); err != nil {
		return "", err
	}
	switch r.Op {
	case "create":
		if r.Size <= 0 || r.Size > s.free.Len() {
			return "", fmt.Errorf("no room for %d bytes", r.Size)
		}
		blob := s.free.Sub(0, r.Size)
		s.free = s.free.Sub(r.Size, s.free.Len()-r.Size)
		return s.grant(client, r.Name, blob, ucp.Write)
	case "open":
		blob, found := s.blobs[r.Name]
		if !found {
			return "", fmt.Errorf("no blob is named %q", r.Name)
		}
		return s.grant(client, "", blob, ucp.Read)
	case "close":
		if held.newName != "" {
			s.blobs[held.newName] = held.blob // its writer can no longer change it
		}
		return "", nil
	}
	return "", fmt.Errorf("unknown request %q", r.Op)
}

func (s *server) grant(client *ucp.Endpoint, newName string, blob ucm.Buffer, access ucp.Access) (key string, err error) {
	grant, err := s.region.Grant(blob, access, client)
	if err != nil {
		return "", err
	}
	s.leases[client] = lease{grant, newName, blob}
	return grant.Key().Encode(), nil
}

func (s *server) revoke(client *ucp.Endpoint) error {
	held, holds := s.leases[client]
	if !holds {
		return nil
	}
	delete(s.leases, client)
	return held.grant.Close()
}
