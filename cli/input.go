package cli

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/headroom-dev/headroom/cli/manifests"
	"github.com/headroom-dev/headroom/internal/plaintext"
)

// standardInput is its name on the command line.
const standardInput = "-"

// readFile reads a file, or the standard input.
func readFile(cmd *cobra.Command, name string) ([]byte, error) {
	from := cmd.InOrStdin()
	if isURL(name) {
		return nil, fmt.Errorf("%s is a URL: download it, and give it as a file or on the standard input", name)
	}
	if name != standardInput {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		from = file
	}
	text, err := io.ReadAll(io.LimitReader(from, manifests.MaxBytes+1))
	if err == nil && len(text) > manifests.MaxBytes {
		err = fmt.Errorf("%s is too large: a file is at most %d MiB, and a configuration at most 1 MiB",
			name, manifests.MaxBytes>>20)
	}
	return text, err
}

func isURL(name string) bool {
	return strings.HasPrefix(name, "http://") || strings.HasPrefix(name, "https://")
}

// filesIn returns the files that kubectl reads for a name, which may be a folder's. It tells of those that it skips.
func filesIn(cmd *cobra.Command, name string, recursive bool) (files []string, err error) {
	if info, err := os.Stat(name); name == standardInput || err != nil || !info.IsDir() {
		return []string{name}, nil //nolint:nilerr // Reading the file gives the error.
	}
	// With the slash, a link to a folder is followed.
	top := filepath.Clean(name) + string(filepath.Separator)
	err = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == top || entry.IsDir() && recursive:
			return err
		case entry.IsDir():
			cmd.PrintErrln(plaintext.Line(path + ": skipped: it is a folder, and -R is not given"))
			return filepath.SkipDir
		case slices.Contains([]string{".json", ".yaml", ".yml"}, filepath.Ext(path)):
			files = append(files, path)
		default:
			cmd.PrintErrln(plaintext.Line(path + ": skipped: its name does not end in .json, .yaml or .yml"))
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("the folder %s has no .json, .yaml or .yml file", name)
	}
	return files, err
}
