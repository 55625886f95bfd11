package latest

import "context"

// Follow calls use with source's value before it returns, and with each later one until ctx ends.
func Follow[T any](ctx context.Context, source *Value[T], use func(T)) {
	follow2(ctx, source, &Value[struct{}]{}, func(value T, _ struct{}) { use(value) })
}

// Map returns a Value that holds derive of source's value, and follows it until ctx ends.
func Map[S, T any](ctx context.Context, source *Value[S], derive func(S) T) *Value[T] {
	derived := &Value[T]{}
	Follow(ctx, source, func(value S) { derived.Set(derive(value)) })
	return derived
}

// Map2 is Map with two sources.
func Map2[A, B, T any](ctx context.Context, a *Value[A], b *Value[B], derive func(A, B) T) *Value[T] {
	derived := &Value[T]{}
	follow2(ctx, a, b, func(first A, second B) { derived.Set(derive(first, second)) })
	return derived
}

func follow2[A, B any](ctx context.Context, a *Value[A], b *Value[B], use func(A, B)) {
	step := func() (<-chan struct{}, <-chan struct{}) {
		first, firstChanged := a.Watch()
		second, secondChanged := b.Watch()
		use(first, second)
		return firstChanged, secondChanged
	}
	firstChanged, secondChanged := step()
	go func() {
		for {
			select {
			case <-firstChanged:
			case <-secondChanged:
			case <-ctx.Done():
				return
			}
			firstChanged, secondChanged = step()
		}
	}()
}
