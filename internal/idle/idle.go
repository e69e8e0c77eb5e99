// Package idle lets the loops of an idle process wake together. To wake at all costs more than most of them then do.
package idle

import "time"

// grid is the shortest period that is worth aligning. The longer ones are its multiples.
const grid = 10 * time.Second

// Wait returns the time until the clock next shows a multiple of the period, which is at most the period.
// A period that is not a multiple of 10 s stays as it is.
func Wait(period time.Duration) time.Duration {
	if period == 0 || period%grid != 0 {
		return period
	}
	now := time.Now()
	return now.Truncate(period).Add(period).Sub(now)
}

// After is time.After for Wait.
func After(period time.Duration) <-chan time.Time { return time.After(Wait(period)) }
