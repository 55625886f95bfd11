package tunnel

import "time"

const (
	minFrame, maxFrame = 4 << 10, 512 << 10
	// Frames double after fullFrames that took quickFrame each, and halve after one slowFrame.
	fullFrames            = 8
	quickFrame, slowFrame = 10 * time.Millisecond, 200 * time.Millisecond
)

// frameSize follows the speed of a link. Each frame costs a hand-over and a header, so a fast link wants
// large ones. But pings and other streams wait behind a frame, so a slow link must have small ones.
type frameSize struct {
	bytes int
	full  int
	spent time.Duration
}

// observe takes the length of a frame, and how long it took to send.
func (f *frameSize) observe(length int, took time.Duration) {
	if length == f.bytes {
		f.full++
		f.spent += took
	}
	switch {
	case took > slowFrame:
		*f = frameSize{bytes: max(f.bytes/2, minFrame)}
	case f.spent > fullFrames*quickFrame:
		*f = frameSize{bytes: f.bytes}
	case f.full == fullFrames:
		*f = frameSize{bytes: min(f.bytes*2, maxFrame)}
	}
}
