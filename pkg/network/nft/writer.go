package nft

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"skerry/pkg/network/ipfamily"
)

// tableHandleAttribute is NFTA_TABLE_HANDLE: a number that no later table of the same name has.
const tableHandleAttribute = 4

// many is the size from which a set is not counted, but tried at its ends.
const many = 1000

// A count that has taken longer than quickCount is not repeated for countSpacing times as long.
const quickCount, countSpacing = 20 * time.Millisecond, 100

// Writer owns one table, in the network namespace of the thread that calls it. It is not safe for
// concurrent use.
type Writer struct {
	tableID
	applied    *Table // nil when the kernel's content is not known
	handle     string
	generation string // of the whole ruleset, when the table was last found intact
	nextCount  time.Time
}

// NewWriter returns the writer of the inet table with this name.
func NewWriter(name string) *Writer { return &Writer{tableID: tableID{unix.NFPROTO_INET, name}} }

// NewBridgeWriter returns the writer of a table that sees the frames of bridges. Its rules read the Frame fields.
func NewBridgeWriter(name string) *Writer {
	return &Writer{tableID: tableID{unix.NFPROTO_BRIDGE, name}}
}

// NewFamilyWriter returns the writer of a table that sees one family, as kube-proxy's do.
func NewFamilyWriter(family ipfamily.Family, name string) *Writer {
	return &Writer{tableID: tableID{familyNumber(family), name}}
}

// Sync makes the kernel hold table, in one transaction. The first call rewrites whatever is there,
// but for the elements of dynamic sets; later ones send only differences.
func (w *Writer) Sync(table Table) error {
	table.Sets = withoutDuplicates(table.Sets)
	before := w.applied
	w.applied = nil
	if before == nil || w.update(*before, table) != nil {
		if err := w.rewrite(table); err != nil {
			return fmt.Errorf("write nftables table %s: %w", w.name, err)
		}
		w.handle, w.generation = w.readHandle(), ""
	}
	w.applied = &table
	return nil
}

// Remove deletes the table, if it exists.
func (w *Writer) Remove() error {
	w.applied = nil
	b := batch{table: w.tableID}
	b.deleteTable()
	if err := b.commit(); err != nil {
		return fmt.Errorf("delete nftables table %s: %w", w.name, err)
	}
	return nil
}

// Exists reports whether the kernel has a table of this name.
func (w *Writer) Exists() bool { return w.readHandle() != "" }

// CountRules returns how many rules the kernel has in one of the table's chains.
func (w *Writer) CountRules(chain string) (int, error) {
	rules, err := w.query(unix.NFT_MSG_GETRULE, netlink.Dump, w.named().text(unix.NFTA_RULE_CHAIN, chain))
	return len(rules), err
}

// Holds reports whether one of the table's sets has key in the kernel.
func (w *Writer) Holds(set string, key Value) bool {
	element := attributes{}.nest(unix.NFTA_LIST_ELEM, Element{Key: key}.encode())
	question := w.named().text(unix.NFTA_SET_ELEM_LIST_SET, set).nest(unix.NFTA_SET_ELEM_LIST_ELEMENTS, element)
	answers, err := w.query(unix.NFT_MSG_GETSETELEM, 0, question)
	return err == nil && len(answers) > 0
}

// Intact reports whether the kernel still holds what the last Sync wrote: the same table, with as
// many rules and elements. If not, the next Sync rewrites it. While nobody changes any table it
// costs one netlink request, so it can be called every second.
func (w *Writer) Intact() bool {
	if w.applied == nil {
		return false
	}
	generation := Generation()
	if generation != "" && generation == w.generation {
		return true
	}
	started := time.Now()
	counts := !started.Before(w.nextCount)
	if w.readHandle() != w.handle || counts && !w.countsMatch() || !counts && !w.hooksMatch() {
		w.applied = nil
		return false
	}
	if took := time.Since(started); counts {
		if w.generation = generation; took > quickCount && len(w.applied.Chains) > many { // Else it is the machine that is slow.
			w.nextCount = started.Add(countSpacing * took)
		}
	}
	return true
}

// hooksMatch notices a flush, at a cost that does not grow with the table.
func (w *Writer) hooksMatch() bool {
	return !slices.ContainsFunc(w.applied.Chains, func(chain Chain) bool {
		if chain.Hook == (Hook{}) {
			return false
		}
		count, err := w.CountRules(chain.Name)
		return err != nil || count != len(chain.Rules)
	})
}

// Generation changes whenever anyone changes any table. It is empty on a kernel with no nf_tables.
func Generation() string { return tableID{}.readOne(unix.NFT_MSG_GETGEN, nil, unix.NFTA_GEN_ID) }

func (w *Writer) readHandle() string {
	return w.readOne(unix.NFT_MSG_GETTABLE, w.named(), tableHandleAttribute)
}

func (t tableID) readOne(kind int, attrs attributes, wanted uint16) string {
	answers, err := t.query(kind, 0, attrs)
	if err != nil || len(answers) == 0 {
		return ""
	}
	return string(answers[0].get(wanted))
}

func (w *Writer) countsMatch() bool {
	rules := 0
	for _, chain := range w.applied.Chains {
		rules += len(chain.Rules)
	}
	if found, err := w.query(unix.NFT_MSG_GETRULE, netlink.Dump, w.named()); err != nil || len(found) != rules {
		return false
	}
	for _, set := range w.applied.Sets {
		if set.Dynamic || slices.ContainsFunc(set.Elements, func(e Element) bool { return e.Timeout > 0 }) {
			continue
		}
		if !w.setMatches(set) {
			return false
		}
	}
	return true
}

func (w *Writer) setMatches(set Set) bool {
	if len(set.Elements) > many {
		ends := slices.Concat(set.Elements[:2], set.Elements[len(set.Elements)-2:])
		return !slices.ContainsFunc(ends, func(e Element) bool { return !e.endsInterval && !w.Holds(set.Name, e.Key) })
	}
	answers, err := w.query(unix.NFT_MSG_GETSETELEM, netlink.Dump, w.named().text(unix.NFTA_SET_ELEM_LIST_SET, set.Name))
	elements := 0
	for _, answer := range answers {
		for range answer.get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).all() {
			elements++
		}
	}
	return err == nil && elements == len(set.Elements)
}

// rewrite keeps the chains and sets that exist, so that no hook is ever missing. Only if one of
// them has another definition is the table replaced.
func (w *Writer) rewrite(table Table) error {
	if w.adopt(table) == nil {
		return nil
	}
	b := batch{table: w.tableID}
	b.deleteTable()
	b.addTable()
	b.fill(table)
	return b.commit()
}

func (w *Writer) adopt(table Table) error {
	oldSets, setsErr := w.names(unix.NFT_MSG_GETSET, unix.NFTA_SET_NAME)
	oldChains, chainsErr := w.names(unix.NFT_MSG_GETCHAIN, unix.NFTA_CHAIN_NAME)
	if err := errors.Join(setsErr, chainsErr); err != nil {
		return err
	}
	sets, chains := table.byName()
	b := batch{table: w.tableID}
	b.addTable()
	b.add("the table's rules", unix.NFT_MSG_DELRULE, 0, nil)
	for _, name := range oldSets {
		if set, wanted := sets[name]; !wanted {
			b.deleteSet(name)
		} else if !set.Dynamic {
			b.flushSet(name)
		}
	}
	for _, name := range oldChains {
		if _, wanted := chains[name]; !wanted {
			b.deleteChain(name)
		}
	}
	b.fill(table)
	return b.commit()
}

func (w *Writer) names(kind int, nameAttribute uint16) ([]string, error) {
	answers, err := w.query(kind, netlink.Dump, w.named())
	var names []string
	for _, answer := range answers {
		if unix.ByteSliceToString(answer.get(unix.NFTA_TABLE_NAME)) == w.name {
			names = append(names, unix.ByteSliceToString(answer.get(nameAttribute)))
		}
	}
	return names, err
}

func (b *batch) fill(table Table) {
	for _, chain := range table.Chains {
		b.addChain(chain)
	}
	for _, set := range table.Sets {
		b.addSet(set)
		b.addElements(set.Name, set.Elements)
	}
	for _, chain := range table.Chains {
		b.addRules(chain)
	}
}

var errRedefined = errors.New("a chain or set has another definition")

// update sends the differences: first what is new, then what refers to it, and last the removal of
// what nothing refers to any more.
func (w *Writer) update(before, after Table) error {
	oldSets, oldChains := before.byName()
	b := batch{table: w.tableID}
	for _, chain := range after.Chains {
		if old, exists := oldChains[chain.Name]; !exists {
			b.addChain(chain)
		} else if old.Hook != chain.Hook {
			return errRedefined
		}
	}
	for _, set := range after.Sets {
		old, exists := oldSets[set.Name]
		if !exists {
			b.addSet(set)
		} else if old.flags() != set.flags() || old.size() != set.size() || old.Key.datatype() != set.Key.datatype() {
			return errRedefined
		}
		b.updateElements(old, set)
		delete(oldSets, set.Name)
	}
	for _, chain := range after.Chains {
		if old := oldChains[chain.Name]; !reflect.DeepEqual(old.Rules, chain.Rules) {
			if len(old.Rules) > 0 {
				b.flushChain(chain.Name)
			}
			b.addRules(chain)
		}
		delete(oldChains, chain.Name)
	}
	for name := range oldChains {
		b.flushChain(name)
	}
	for name := range oldSets {
		b.deleteSet(name)
	}
	for name := range oldChains {
		b.deleteChain(name)
	}
	return b.commit()
}

func (b *batch) updateElements(before, after Set) {
	switch {
	case slices.Equal(before.Elements, after.Elements):
	case before.intervals:
		b.flushSet(after.Name)
		b.addElements(after.Name, after.Elements)
	default:
		b.deleteElements(after.Name, missingFrom(after.Elements, before.Elements))
		b.addElements(after.Name, missingFrom(before.Elements, after.Elements))
	}
}

func missingFrom(these, candidates []Element) []Element {
	present := make(map[Element]bool, len(these))
	for _, element := range these {
		present[element] = true
	}
	return slices.DeleteFunc(slices.Clone(candidates), func(e Element) bool { return present[e] })
}

func withoutDuplicates(sets []Set) []Set {
	sets = slices.Clone(sets)
	for i, set := range sets {
		if set.intervals { // PrefixSet has merged them.
			continue
		}
		seen := make(map[Value]bool, len(set.Elements))
		sets[i].Elements = slices.DeleteFunc(slices.Clone(set.Elements), func(e Element) bool {
			duplicate := seen[e.Key]
			seen[e.Key] = true
			return duplicate
		})
	}
	return sets
}

func (t Table) byName() (map[string]Set, map[string]Chain) {
	sets, chains := make(map[string]Set, len(t.Sets)), make(map[string]Chain, len(t.Chains))
	for _, set := range t.Sets {
		sets[set.Name] = set
	}
	for _, chain := range t.Chains {
		chains[chain.Name] = chain
	}
	return sets, chains
}
