package child

import "bytes"

const lastLineLimit = 400

// lastLine remembers the end of what is written to it, which is where a process says why it exits.
type lastLine struct {
	tail []byte
}

func (l *lastLine) Write(p []byte) (int, error) {
	l.tail = append(l.tail, p...)
	if excess := len(l.tail) - lastLineLimit; excess > 0 {
		l.tail = append(l.tail[:0], l.tail[excess:]...)
	}
	return len(p), nil
}

func (l *lastLine) String() string {
	text := bytes.TrimSpace(l.tail)
	return string(text[bytes.LastIndexByte(text, '\n')+1:])
}
