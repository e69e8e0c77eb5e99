package diagnose

// LabelTaken is the one fault of the node's labels.
var LabelTaken = Fault{
	Code: "label-taken", Severity: Warning,
	Message: "another program or a person has set these labels to other values, so nri-gpu leaves them; it would set {labels}",
	Fix:     "To get nri-gpu's values, stop what sets them, such as GPU Feature Discovery, and run `kubectl label node NODE KEY-` for each",
}
