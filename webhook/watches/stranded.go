package watches

import "unique"

// Stranded counts the pods that are wired to an agent, on nodes where none is Ready: neither podcreds', nor AWS's, nor Auto Mode's.
func (w *Watches) Stranded() (count int) {
	asking, served := map[unique.Handle[string]]int{}, map[unique.Handle[string]]bool{}
	for _, pod := range w.Pods.All {
		template := pod.Template.Value()
		if template.AsksAgent {
			asking[pod.Node]++
		}
		if pod.Ready && (template.IsAgent || template.IsAWSAgent) {
			served[pod.Node] = true
		}
	}
	for key, node := range w.Nodes.All {
		if name := unique.Make(key.Name); !served[name] && !node.AutoMode {
			count += asking[name]
		}
	}
	return count
}
