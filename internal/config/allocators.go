package config

// GivesCDINames reports whether the built-in device plugin or DRA driver runs. Either needs containerd to read our spec, and neither needs NRI.
func (c *Config) GivesCDINames() bool { return c.DevicePlugin || c.DRA }
