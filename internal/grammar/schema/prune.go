package schema

import (
	"slices"

	"bora/internal/grammar/shape"
)

// prune finds the drafts that some finite value fits, and gives each its arrays and objects,
// without the items and members that none fits.
func (c *compiler) prune(root *draft) {
	c.at = nil
	for queue := slices.Clone(c.drafts); len(queue) > 0; {
		d := queue[len(queue)-1]
		queue = queue[:len(queue)-1]
		if !d.writable && c.fits(d) {
			d.writable, queue = true, append(queue, d.users...)
		}
	}
	if !root.writable {
		c.refuseUnwritable(root)
	}
	for _, d := range c.drafts {
		for _, a := range d.arrays {
			if array := c.finishArray(a); array != nil {
				c.meter.Hold(96 + 8*cap(array.Prefix))
				d.shape.Arrays = append(d.shape.Arrays, array)
			}
		}
		for _, o := range d.objects {
			if object, names := c.finishObject(o); object != nil {
				c.meter.Hold(128 + 24*cap(object.Fields) + 16*cap(object.Extras))
				object.Index(c.meter, names)
				d.shape.Objects = append(d.shape.Objects, object)
				if len(object.Extras) > 0 {
					object.Taken = c.taken(o)
				}
			}
		}
	}
}

// fits reports whether d has a value that is made of drafts known to be writable.
func (c *compiler) fits(d *draft) bool {
	return len(d.shape.Words)+len(d.shape.Strings)+len(d.shape.Numbers) > 0 ||
		slices.ContainsFunc(d.arrays, func(a arrayDraft) bool { return c.finishArray(a) != nil }) ||
		slices.ContainsFunc(d.objects, func(o objectDraft) bool {
			object, _ := c.finishObject(o)
			return object != nil
		})
}

// finishArray returns nil if the writable items make no array.
func (c *compiler) finishArray(a arrayDraft) *shape.Array {
	c.meter.Spend(10 + len(a.prefix))
	array := &shape.Array{Rest: a.rest.shape, Min: a.items.min, Max: a.items.max, Unique: a.rest.unique != nil}
	for _, item := range a.prefix {
		if !item.writable {
			break
		}
		array.Prefix = append(array.Prefix, item.shape)
	}
	if len(array.Prefix) < len(a.prefix) || !a.rest.writable {
		array.Max = min(array.Max, int32(len(array.Prefix)))
	}
	if a.wanted != nil {
		array.Wanted, array.MinWanted = a.wanted.shape, a.minWanted
	}
	if array.Min > array.Max || a.wanted != nil && !a.wanted.writable {
		return nil
	}
	if array.Unique && array.Min > 1 && !array.Rest.HasDistinct(c.meter, int(array.Min)) {
		return nil
	}
	return array
}

// finishObject returns nil if the writable members make no object, or else its fields' names too.
func (c *compiler) finishObject(o objectDraft) (object *shape.Object, names []string) {
	c.meter.Spend(10 + 3*len(o.fields) + len(o.extras))
	object = &shape.Object{Min: o.members.min, Max: o.members.max, Distinct: true}
	var required int32
	for _, field := range o.fields {
		if field.value.writable {
			object.Fields, names = append(object.Fields, shape.Field{Value: field.value.shape, Required: field.required}), append(names, field.name)
		} else if field.required {
			return nil, nil
		}
		if field.required {
			required++
		}
	}
	for _, extra := range o.extras {
		if extra.value.writable {
			object.Extras = append(object.Extras, shape.Extra{Name: extra.name, Value: extra.value.shape})
			object.Distinct = object.Distinct && extra.name.Endless()
		}
	}
	if required > object.Max || object.Min-int32(len(object.Fields)) > object.ExtraRoom() {
		return nil, nil
	}
	return object, names
}

func (c *compiler) taken(o objectDraft) (names *shape.Set) {
	for _, field := range o.fields {
		c.meter.Spend(30 + len(field.name))
		c.meter.Hold(24)
		names = names.With(shape.StringID(field.name))
	}
	return names
}

// refuseUnwritable blames the innermost value that is required and cannot be written.
func (c *compiler) refuseUnwritable(d *draft) {
	what := "value"
	for visited := map[*draft]bool{}; d != nil && !visited[d]; d = d.obstacle() {
		visited[d] = true
		if len(d.claims) > 0 && d.claims[0].about != never {
			if c.at, what = d.claims[0].about, "value"; d.kinds == objects {
				what = "object"
			}
		}
	}
	c.refuse(c.at, "is satisfied by no %s that can be written", what)
}

// obstacle returns an item or member that d cannot do without and that is not writable, or nil.
func (d *draft) obstacle() *draft {
	for _, o := range d.objects {
		for _, field := range o.fields {
			if field.required && !field.value.writable {
				return field.value
			}
		}
	}
	for _, a := range d.arrays {
		if a.items.min > 0 && len(a.prefix) == 0 && !a.rest.writable {
			return a.rest
		}
	}
	return nil
}
