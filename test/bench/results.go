package main

import (
	"fmt"
	"html"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

// The units. More is better only in perSecond.
const (
	micros    = "µs"
	millis    = "ms"
	seconds   = "s"
	mebibytes = "MiB"
	kibibytes = "KiB"
	perSecond = "/s"
	count     = ""
)

type row struct {
	name, unit string
	ours, aws  []float64
}

// results keeps rows in the order of their first sample.
type results struct {
	rows []*row
	// tables holds the lines of the scenarios that have a table of their own, by its heading.
	tables map[string][]string
}

func (r *results) add(s side, name, unit string, value float64) {
	at := slices.IndexFunc(r.rows, func(row *row) bool { return row.name == name })
	if at < 0 {
		at, r.rows = len(r.rows), append(r.rows, &row{name: name, unit: unit})
	}
	if row := r.rows[at]; s.ours {
		row.ours = append(row.ours, value)
	} else {
		row.aws = append(row.aws, value)
	}
}

func (r *results) addTime(s side, name, unit string, d time.Duration) {
	per := map[string]time.Duration{micros: time.Microsecond, millis: time.Millisecond, seconds: time.Second}[unit]
	r.add(s, name, unit, float64(d)/float64(per))
}

func (r *results) addLine(heading, line string) {
	if r.tables == nil {
		r.tables = map[string][]string{}
	}
	r.tables[heading] = append(r.tables[heading], line)
}

// percentile is by nearest rank.
func percentile[T float64 | time.Duration](samples []T, p float64) T {
	return slices.Sorted(slices.Values(samples))[int(math.Ceil(p/100*float64(len(samples))))-1]
}

func (r *row) ratio() float64 { return percentile(r.ours, 50) / percentile(r.aws, 50) }

func (r *row) cell(samples []float64) string {
	if len(samples) == 0 {
		return ""
	}
	text := strings.TrimSpace(number(percentile(samples, 50)) + " " + r.unit)
	if low, high := number(slices.Min(samples)), number(slices.Max(samples)); low != high {
		text += " (" + low + " to " + high + ")"
	}
	return text
}

func number(value float64) string {
	if math.Abs(value) >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

func (r *results) table() string {
	var out strings.Builder
	out.WriteString("| Measure | podcreds | AWS | Ratio |\n|---|---|---|---|\n")
	for _, row := range r.rows {
		ratio := ""
		if len(row.aws) > 0 {
			ratio = fmt.Sprintf("%.2f×", row.ratio())
		}
		fmt.Fprintf(&out, "| %s | %s | %s | %s |\n", row.name, row.cell(row.ours), row.cell(row.aws), ratio)
	}
	for _, heading := range slices.Sorted(maps.Keys(r.tables)) {
		fmt.Fprintf(&out, "\n%s\n%s|\n%s\n", heading, strings.Repeat("|---", strings.Count(heading, "|")-1), strings.Join(r.tables[heading], "\n"))
	}
	return out.String()
}

// chart draws each cost as a share of the AWS program's. A rate is drawn as the time per request.
func (r *results) chart() string {
	const labels, whole, line, top = 430.0, 300.0, 22, 40
	var bars strings.Builder
	y := top
	for _, row := range r.rows {
		if len(row.aws) == 0 {
			continue
		}
		share := row.ratio()
		if row.unit == perSecond {
			share = 1 / share
		}
		width := whole * min(max(share, 0), 1.2)
		fmt.Fprintf(&bars, `<text x="%g" y="%d" text-anchor="end">%s</text>`, labels-8, y+12, html.EscapeString(row.name))
		fmt.Fprintf(&bars, `<rect x="%g" y="%d" width="%.0f" height="15" fill="#2a6fb0"/>`, labels, y, width)
		fmt.Fprintf(&bars, `<text x="%.0f" y="%d">%.2f</text>`+"\n", labels+width+5, y+12, share)
		y += line
	}
	var marks strings.Builder
	for i, name := range []string{"half", "AWS"} {
		x := labels + whole*float64(i+1)/2
		fmt.Fprintf(&marks, `<path d="M%g %d V%d" stroke="#bbb"/><text x="%[1]g" y="%[4]d" text-anchor="middle">%s</text>`+"\n", x, top-8, y, top-14, name)
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="840" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%g" y="%d" text-anchor="end" font-weight="bold">Cost of podcreds as a share of the AWS program's (less is better)</text>
%s%s</svg>
`, y+10, labels-8, top-14, &marks, &bars)
}
