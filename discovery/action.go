package discovery

// NeedsAction reports whether the driver asks for a recovery action, such as a reset. An old driver never does.
func (g GPU) NeedsAction() bool { return g.Action != "" && g.Action != ActionNone }
