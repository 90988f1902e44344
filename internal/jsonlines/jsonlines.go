// Package jsonlines appends to and reads files that hold a JSON value on each line.
package jsonlines

import (
	"bufio"
	"errors"
	"io/fs"
	"os"
	"slices"
)

const maxLineBytes = 4 << 20

// Append adds a line to a file, which it creates if need be. It ends a line that a crash has cut short, and takes back
// a write that a full disk has cut short.
func Append(path string, line []byte) (err error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	newline := []byte("\n")
	text := slices.Concat(line, newline)
	if !endsLine(f, info.Size()) {
		text = slices.Concat(newline, text)
	}
	if _, err := f.Write(text); err != nil {
		_ = f.Truncate(info.Size())
		return err
	}
	return nil
}

func endsLine(f *os.File, size int64) bool {
	if size == 0 {
		return true
	}
	var last [1]byte
	_, err := f.ReadAt(last[:], size-1)
	return err == nil && last[0] == '\n'
}

// Each calls do with each line, which is valid only during the call. A file that does not exist has no lines.
func Each(path string, do func(line []byte)) error {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	lines := bufio.NewScanner(f)
	lines.Buffer(nil, maxLineBytes)
	for lines.Scan() {
		do(lines.Bytes())
	}
	return errors.Join(lines.Err(), f.Close())
}
