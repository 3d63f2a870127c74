package settings

import (
	"errors"
	"io"
	"log/slog"
	"strconv"
	"strings"

	"k8s.io/klog/v2"
)

// Verbosity is a log level flag. It reads the level names of the AWS agent and
// the numbers of the AWS webhook. The zero value is info.
type Verbosity slog.Level

// Set implements pflag.Value.
func (v *Verbosity) Set(text string) error {
	levels := map[string]slog.Level{
		"trace": slog.LevelDebug, "debug": slog.LevelDebug, "info": slog.LevelInfo,
		"warn": slog.LevelWarn, "warning": slog.LevelWarn,
		"error": slog.LevelError, "fatal": slog.LevelError, "panic": slog.LevelError,
	}
	level, ok := levels[strings.ToLower(text)]
	if number, err := strconv.ParseUint(text, 10, 8); err == nil {
		ok = true
		if number > 2 {
			level = slog.LevelDebug
		}
	}
	if !ok {
		return errors.New("want debug, info, warn or error")
	}
	*v = Verbosity(level)
	return nil
}

func (v *Verbosity) String() string { return strings.ToLower(slog.Level(*v).String()) }

// Type implements pflag.Value.
func (*Verbosity) Type() string { return "level" }

// Logger returns the program's JSON logger, and sends client-go's messages to it.
func (v *Verbosity) Logger(w io.Writer) *slog.Logger {
	handler := slog.NewJSONHandler(w, &slog.HandlerOptions{Level: slog.Level(*v)})
	// client-go prints request and response bodies from its level 8 on, and slog's debug is 4.
	klog.SetSlogLogger(slog.New(handler))
	return slog.New(handler)
}
