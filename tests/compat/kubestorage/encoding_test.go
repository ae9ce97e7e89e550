package kubestorage

import (
	"context"
	"errors"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/etcd3"
	contract "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/storage/value"
)

var errUnreadable = errors.New("unreadable on purpose")

// A swappableTransformer lets the contract replace a transformer that the store keeps private.
type swappableTransformer struct {
	original *contract.PrefixTransformer
	current  atomic.Pointer[value.Transformer]
}

func newSwappableTransformer() *swappableTransformer {
	s := &swappableTransformer{original: contract.NewPrefixTransformer([]byte(valuePrefix), false)}
	s.use(s.original)
	return s
}

func (s *swappableTransformer) use(next value.Transformer) (undo func()) {
	previous := s.current.Swap(&next)
	return func() { s.current.Store(previous) }
}

func (s *swappableTransformer) setBroken(broken bool) {
	if broken {
		s.use(unreadable{s.original})
	} else {
		s.use(s.original)
	}
}

func (s *swappableTransformer) TransformFromStorage(ctx context.Context, data []byte, about value.Context) ([]byte, bool, error) {
	return (*s.current.Load()).TransformFromStorage(ctx, data, about)
}

func (s *swappableTransformer) TransformToStorage(ctx context.Context, data []byte, about value.Context) ([]byte, error) {
	return (*s.current.Load()).TransformToStorage(ctx, data, about)
}

func (s *store) UpdatePrefixTransformer(modify contract.PrefixTransformerModifier) func() {
	scratch := *s.transformer.original
	return s.transformer.use(modify(&scratch))
}

func (s *store) UpdateTransformer(modify contract.TransformerModifier) func() {
	return s.transformer.use(modify(*s.transformer.current.Load()))
}

type unreadable struct{ value.Transformer }

func (unreadable) TransformFromStorage(context.Context, []byte, value.Context) ([]byte, bool, error) {
	return nil, false, errUnreadable
}

// corruption is the store's private error for a damaged object, which only its wrappers can make.
func corruption(ctx context.Context) error {
	_, _, err := etcd3.WithCorruptObjErrorHandlingTransformer(unreadable{}).TransformFromStorage(ctx, nil, nil)
	return err
}

type breakableCodec struct {
	runtime.Codec
	broken atomic.Bool
}

func (b *breakableCodec) Decode(data []byte, kind *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if b.broken.Load() {
		return nil, nil, errUnreadable
	}
	return b.Codec.Decode(data, kind, into)
}
