// Prints the names and contents of the files in the folder that its argument names.
package main

import (
	"fmt"
	"os"
	"path/filepath"
)

func show(folder string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(folder, entry.Name()))
		if err != nil {
			return err
		}
		fmt.Printf("%s: %s\n", entry.Name(), text)
	}
	return nil
}

func main() {
	if err := show(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
