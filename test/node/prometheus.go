package node

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

// Prometheus is a real one, in the node's network.
type Prometheus struct {
	*Process
	// Client reaches it at URL.
	Client *http.Client
	URL    string
}

// Address is where the plugin listens, in the node's network.
func (p *Plugin) Address() string { return p.address }

// StartPrometheus takes the text of its config file. It runs until the test ends.
func (n *Node) StartPrometheus(t testing.TB, config string) *Prometheus {
	t.Helper()
	program := tools.Path("debian/usr/bin/prometheus")
	tools.Need(t, program)
	port := strconv.Itoa(10000 + n.next())
	dir := tools.Tree(n.Dir.Path("prometheus-" + port))
	dir.Write("config.yaml", config)
	process := n.Spawn(exec.Command(program, "--config.file", dir.Path("config.yaml"), "--storage.tsdb.path", dir.Path("data"), "--web.listen-address", "127.0.0.1:"+port))
	t.Cleanup(func() { process.Stop(syscall.SIGKILL) })

	space := n.space
	dial := func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		err = space.inside(space.beside, func() error {
			conn, err = (&net.Dialer{}).DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
	return &Prometheus{process, &http.Client{Transport: &http.Transport{DialContext: dial}, Timeout: time.Minute}, "http://127.0.0.1:" + port}
}

// Get reads the data of an answer of the API, such as that for "rules".
func (p *Prometheus) Get(path string, data any) error {
	response, err := p.Client.Get(p.URL + "/api/v1/" + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer := struct {
		Error string
		Data  any
	}{Data: data}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return err
	}
	if answer.Error != "" {
		return errors.New(answer.Error)
	}
	return nil
}

// Series is one result of a query.
type Series struct {
	Labels map[string]string
	Value  string
}

// Query evaluates an expression now.
func (p *Prometheus) Query(expression string) ([]Series, error) {
	var data struct {
		Result []struct {
			Metric map[string]string
			// Value holds the time, and the number as text.
			Value [2]any
		}
	}
	err := p.Get("query?query="+url.QueryEscape(expression), &data)
	var all []Series
	for _, result := range data.Result {
		all = append(all, Series{Labels: result.Metric, Value: result.Value[1].(string)})
	}
	return all, err
}
