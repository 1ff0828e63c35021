package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

// A subject is the page of an operation or of an action, which take their verdicts in the same way.
type subject interface {
	show(context.Context) (view, error)
	preview(context.Context, Kind, Verdict) planRow
	// give returns the fields that lead back to the subject.
	give(context.Context, Kind, Verdict) (form, error)
}

// settleOne previews or gives a verdict, unless its fields were refused.
// The page shows a preview or a refusal above its subject, with what was typed.
func (v *visit) settleOne(ctx context.Context, on subject, kind Kind, refused error) (view, error) {
	var back form
	verdict, err := v.Form.verdict(v.Operator, v.html)
	switch err = cmp.Or(refused, err); {
	case err != nil:
	case v.Form.flag("preview"):
		if plan := on.preview(ctx, kind, verdict); plan.Err != nil {
			err = plan.Err
		} else {
			v.Plan = &plan
		}
	default:
		back, err = on.give(ctx, kind, verdict)
	}
	switch v.Unsent = err != nil; {
	case v.html && err == nil && v.Plan == nil:
		return view{Content: redirect(back.link("settled", string(kind)))}, nil
	case v.html:
		shown, readErr := on.show(ctx)
		return shown, cmp.Or(err, readErr)
	case err != nil:
		return view{}, err
	case v.Plan != nil:
		return view{Content: v.Plan}, nil
	}
	shown, err := on.show(ctx)
	if err != nil { // the verdict is stored all the same
		back["error"], shown.Content = message(err), back
	}
	return shown, nil
}

// Again has the fields that go from a verdict's preview into the form that gives it.
func (v *visit) Again() form {
	return v.Form.pick("action", "id", "reason", "step", "status", "body", "contentType", "location")
}

// follows reports whether the visit comes from giving the latest of the verdicts.
func (v *visit) follows(verdicts []GivenVerdict) bool {
	return len(verdicts) > 0 && verdicts[len(verdicts)-1].Kind == Kind(v.Form.text("settled"))
}

// A planRow is a Plan as the page and the JSON have it.
type planRow struct {
	Plan
	Action  *actionRow `json:"action,omitempty"` // in place of the operation
	Version string     `json:"version,omitempty"`
	Error   string     `json:"error,omitempty"`
	Status  int        `json:"status"` // what the verdict would get, or got, by itself
}

func planRowOf(p Plan) planRow {
	return planRow{Plan: p, Version: p.Verdict.Version, Error: message(p.Err), Status: statusOf(p.Err)}
}

// A bulkView is the preview or the result of one verdict on many operations.
type bulkView struct {
	Preview bool      `json:"preview"`
	Given   int       `json:"given"` // or in a preview, possible
	Refused int       `json:"refused"`
	More    bool      `json:"more,omitempty"` // the search may have more matches than these
	Results []planRow `json:"results"`
	// IDs is what to send as ids, to give the verdict that was previewed.
	IDs string `json:"ids,omitempty"`

	Link string `json:"-"` // to the search
}

// maxBulk bounds the time of one request.
const maxBulk = 1000

// settleMany gives no verdict for a search, which could find more than was previewed, but only for IDs.
func (v *visit) settleMany(ctx context.Context, kind Kind) (view, error) {
	v.Unsent = true
	bulk := bulkView{Preview: v.Form.flag("preview") || v.Form.flag("all"), Link: v.Form.pick(searchFields...).link(), Results: []planRow{}}
	verdict, err := v.Form.verdict(v.Operator, v.html)
	if err = cmp.Or(err, v.checkBulkFields(), checkWords(kind, verdict)); err != nil {
		return view{}, err
	}
	targets, err := v.targets(ctx, &bulk)
	if err != nil {
		return view{}, err
	}
	var possible []string
	for _, target := range targets {
		var id string
		id, verdict.Version, _ = strings.Cut(target, ":")
		plans := v.Preview(ctx, kind, verdict, id)
		if !bulk.Preview {
			plans = v.Give(ctx, plans)
		}
		row := planRowOf(plans[0])
		row.Body = "" // it is the same for all
		if bulk.Results = append(bulk.Results, row); row.Err == nil {
			possible = append(possible, row.Operation.ID+":"+row.Version)
		}
	}
	if bulk.Given, bulk.Refused = len(possible), len(targets)-len(possible); bulk.Preview {
		bulk.IDs = strings.Join(possible, ",")
	}
	v.Unsent = !bulk.Preview && bulk.Refused > 0
	return view{"bulk", bulk}, nil
}

func (v *visit) checkBulkFields() error {
	fields := slices.Concat(verdictFields, searchFields)
	switch {
	case v.Form.flag("all"):
		return v.Form.only("a verdict on all of a search", fields, "after", "all")
	case !v.html: // a browser's URL keeps the search, for the way back
		fields = verdictFields
	}
	return v.Form.only("a verdict on ids, each with any version after a colon,", fields, "ids")
}

// targets returns IDs, each of which may have a version after a colon.
func (v *visit) targets(ctx context.Context, bulk *bulkView) (targets []string, _ error) {
	if !v.Form.flag("all") {
		targets = strings.Fields(strings.ReplaceAll(v.Form["ids"], ",", " "))
		if len(targets) == 0 || len(targets) > maxBulk {
			return nil, badRequest("id must be the operation's ID, or ids those of 1 to %d operations", maxBulk)
		}
		return targets, nil
	}
	q, err := v.Form.query()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	s, err := v.search(ctx, q, maxBulk)
	for _, r := range s.found {
		if r.InDoubt {
			targets = append(targets, r.ID)
		}
	}
	bulk.More = s.Next != ""
	return targets, err
}
