package node

import (
	"encoding/json"

	allocation "k8s.io/kubernetes/pkg/kubelet/allocation/state"
	"k8s.io/kubernetes/pkg/kubelet/checkpointmanager"
	cpu "k8s.io/kubernetes/pkg/kubelet/cm/cpumanager/state"
	dra "k8s.io/kubernetes/pkg/kubelet/cm/dra/state"
	memory "k8s.io/kubernetes/pkg/kubelet/cm/memorymanager/state"
)

// VerifyKubeletCheckpoint says what is wrong with the content of the kubelet's JSON file of this
// name. It verifies the checksum of those over which the kubelet would exit.
func VerifyKubeletCheckpoint(name string, content []byte) error {
	var envelope struct{ Data json.RawMessage }
	// Older formats have no such field, and only the kubelet can convert them.
	if err := json.Unmarshal(content, &envelope); err != nil || envelope.Data == nil {
		return err
	}
	var checkpoint checkpointmanager.Checkpoint
	switch name {
	case "allocated_pods_state", "actuated_pods_state":
		checkpoint = &allocation.Checkpoint{}
	case "cpu_manager_state":
		checkpoint = &cpu.CPUManagerCheckpoint{}
	case "memory_manager_state":
		checkpoint = &memory.MemoryManagerCheckpoint{}
	case "dra_manager_state":
		checkpoint = &dra.Checkpoint{}
	default:
		return nil
	}
	if err := checkpoint.UnmarshalCheckpoint(content); err != nil {
		return err
	}
	return checkpoint.VerifyChecksum()
}

// RequestedMemory returns the bytes that the pods in the kubelet's file allocated_pods_state have requested, or a little more.
func RequestedMemory(content []byte) (total int64) {
	var checkpoint allocation.Checkpoint
	if checkpoint.UnmarshalCheckpoint(content) != nil {
		return 0
	}
	pods, err := checkpoint.GetPodResourceCheckpointInfo()
	if err != nil {
		return 0
	}
	for _, pod := range pods.Entries {
		var containers, whole int64
		for _, container := range pod.ContainerResources {
			containers += container.Requests.Memory().Value()
		}
		if pod.PodLevelResources != nil {
			whole = pod.PodLevelResources.Requests.Memory().Value()
		}
		total += max(containers, whole)
	}
	return total
}
