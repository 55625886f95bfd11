package tunnel

import (
	"testing"
	"time"
)

func TestFramesFollowTheLinksSpeed(t *testing.T) {
	size := frameSize{bytes: minFrame}
	for _, link := range []struct {
		name                 string
		bitsASecond, offered int
		want                 int
	}{
		{"a fast link with little to send", 1e9, 100, minFrame},
		{"a slow link", 1e6, maxFrame, minFrame},
		{"a home's link", 20e6, maxFrame, 32 << 10},
		{"a fast link", 1e9, maxFrame, maxFrame},
		{"a link that has become slow", 1e6, maxFrame, 16 << 10},
	} {
		for range 100 {
			length := min(size.bytes, link.offered)
			size.observe(length, time.Duration(8*length)*time.Second/time.Duration(link.bitsASecond))
		}
		if size.bytes != link.want {
			t.Errorf("%s has frames of %d bytes, want %d", link.name, size.bytes, link.want)
		}
	}
}
