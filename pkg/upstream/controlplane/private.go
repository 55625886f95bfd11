package controlplane

import "reflect"

// private returns a field of the struct of upstream's that pointer leads to, and lets it be set.
func private(pointer reflect.Value, name string) reflect.Value {
	field := pointer.Elem().FieldByName(name)
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}
