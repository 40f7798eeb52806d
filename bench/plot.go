package main

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/weft/weft/internal/settings"
)

// writePlots draws each sweep that was measured at several sizes.
func writePlots(dir string, comparisons []comparison) error {
	series := map[string][]comparison{}
	for _, c := range comparisons {
		if c.row.series != "" && c.skipReason == "" {
			series[c.row.series] = append(series[c.row.series], c)
		}
	}
	for name, points := range series {
		if len(points) < 2 {
			continue
		}
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, strings.ReplaceAll(name, " ", "_")+".svg"), newPlot(points).draw(), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// plot has logarithmic axes.
type plot struct {
	bytes.Buffer
	points          []comparison // by size
	lowest, highest float64      // powers of ten
}

// The size of the image, and the edges of the plot area within it.
const (
	plotWidth, plotHeight    = 640, 340
	left, right, top, bottom = 64, 610, 40, 305
)

func newPlot(points []comparison) *plot {
	p := &plot{points: points, lowest: math.Inf(1), highest: math.Inf(-1)}
	for _, c := range points {
		for _, seconds := range [][]float64{c.weft, c.reference} {
			power := math.Floor(math.Log10(c.row.figure(median(seconds))))
			p.lowest, p.highest = min(p.lowest, power), max(p.highest, power+1)
		}
	}
	return p
}

func (p *plot) x(size int) float64 {
	first, last := float64(p.points[0].row.size), float64(p.points[len(p.points)-1].row.size)
	return left + (right-left)*math.Log(float64(size)/first)/math.Log(last/first)
}

func (p *plot) y(figure float64) float64 {
	return bottom - (bottom-top)*(math.Log10(figure)-p.lowest)/(p.highest-p.lowest)
}

func (p *plot) draw() []byte {
	r := p.points[0].row
	fmt.Fprintf(p, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">`+"\n", plotWidth, plotHeight)
	fmt.Fprintln(p, `<rect width="100%" height="100%" fill="white"/>`)
	better := "higher"
	if r.metric.lowerIsBetter {
		better = "lower"
	}
	p.label(left, top-16, "start", "black", fmt.Sprintf("%s in %s; %s is better", r.series, r.metric.unit, better))
	for power := p.lowest; power <= p.highest; power++ {
		figure := math.Pow(10, power)
		p.gridLine(left, p.y(figure), right, p.y(figure))
		p.label(left-6, p.y(figure)+4, "end", "black", fmt.Sprintf("%.6g", figure))
	}
	for i := 0; i < len(p.points); i += (len(p.points) + 7) / 8 {
		size := p.points[i].row.size
		p.gridLine(p.x(size), top, p.x(size), bottom)
		p.label(p.x(size), bottom+18, "middle", "black", settings.FormatBytes(size))
	}
	p.curve(right-50, r.against.String(), "#d55e00", func(c comparison) []float64 { return c.reference })
	p.curve(right, "Weft", "#0072b2", func(c comparison) []float64 { return c.weft })
	fmt.Fprintln(p, "</svg>")
	return p.Bytes()
}

func (p *plot) curve(legendX float64, name, colour string, seconds func(comparison) []float64) {
	var corners []string
	for _, c := range p.points {
		corners = append(corners, fmt.Sprintf("%.1f,%.1f", p.x(c.row.size), p.y(c.row.figure(median(seconds(c))))))
	}
	fmt.Fprintf(p, `<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`+"\n", strings.Join(corners, " "), colour)
	p.label(legendX, top-16, "end", colour, name)
}

func (p *plot) gridLine(x1, y1, x2, y2 float64) {
	fmt.Fprintf(p, `<path d="M%.1f %.1fL%.1f %.1f" stroke="#ddd"/>`+"\n", x1, y1, x2, y2)
}

func (p *plot) label(x, y float64, anchor, colour, text string) {
	fmt.Fprintf(p, `<text x="%.1f" y="%.1f" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, anchor, colour, text)
}
