package check

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/fatih/color"
	"k8s.io/apimachinery/pkg/util/duration"
)

// Printable spells out whatever a terminal would act on or hide: escapes, line
// ends, and the characters that reorder text.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// Span returns a length of time as kubectl shows ages.
func Span(d time.Duration) string { return duration.HumanDuration(max(d, 0)) }

// JSON writes a value, with \u escapes for the characters that Printable spells out.
func JSON[T any](w io.Writer, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	var out strings.Builder
	for _, r := range string(data) {
		if r == '\n' || unicode.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(w, out.String())
	return err
}

// Page collects text for a terminal. Everything that it is given passes through Printable.
type Page struct {
	text strings.Builder
}

func (p *Page) String() string { return p.text.String() }

// Title starts a section.
func (p *Page) Title(text string) {
	if p.text.Len() > 0 {
		p.text.WriteByte('\n')
	}
	fmt.Fprintln(&p.text, color.New(color.Bold).Sprint(Printable(text)))
}

// Line adds a line.
func (p *Page) Line(indent int, text string) {
	fmt.Fprintln(&p.text, strings.Repeat(" ", indent)+Printable(text))
}

// Table adds rows in columns, with - for an empty cell.
func (p *Page) Table(rows [][]string) {
	table := tabwriter.NewWriter(&p.text, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(Printable(cell), "-")
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // A Builder takes any write.
}

const levelWidth, nameWidth = 9, 14

// Checks adds one row for each check, and then their fixes.
func (p *Page) Checks(checks []Check) {
	colours := map[Level]color.Attribute{OK: color.FgGreen, Note: color.Faint, Past: color.FgYellow, Warning: color.FgYellow, Unknown: color.FgYellow, Problem: color.FgRed}
	for _, c := range checks {
		level := color.New(colours[c.Level]).Sprintf("%-*s", levelWidth, c.Level)
		fmt.Fprintf(&p.text, "  %s%-*s%s\n", level, nameWidth, c.Name, Printable(c.Summary))
		for _, detail := range c.Details {
			p.Line(2+levelWidth+nameWidth, detail)
		}
	}
	for _, c := range checks {
		if len(c.Fixes) > 0 {
			p.Title("What to do about " + string(c.Cause))
		}
		for _, fix := range c.Fixes {
			p.fix(fix)
		}
	}
}

func (p *Page) fix(fix Fix) {
	if fix.Cause != "" {
		fix.Text = string(fix.Cause) + ": " + fix.Text
	}
	p.Line(2, "- "+fix.Text)
	if fix.Policy != nil {
		var document strings.Builder
		_ = JSON(&document, fix.Policy) // Strings always encode, and a Builder takes any write.
		for line := range strings.Lines(document.String()) {
			p.Line(6, strings.TrimSuffix(line, "\n"))
		}
	}
	if fix.Command != "" {
		p.Line(6, string(fix.Command))
	}
}
