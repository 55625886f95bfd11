// Package listener holds a real socket on each published port, and finds out who else has one.
//
// It carries in userspace what reaches such a socket: loopback clients, whose packets cannot leave the node,
// and all clients on a kernel without nf_tables. Backends then see the node's address.
package listener
