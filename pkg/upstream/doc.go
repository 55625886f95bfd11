// Package upstream runs Kubernetes, containerd and kine: options in, a blocking run out. It is the
// only package that imports them. Most of it keeps process-wide state and may exit the process, so
// it runs in skerry's children.
package upstream
