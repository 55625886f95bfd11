package join

import (
	"encoding/json"
	"net/http"

	"skerry/pkg/health"
	"skerry/pkg/joinapi"
)

func (s *Server) label(w http.ResponseWriter, r *http.Request, from caller) {
	var request joinapi.LabelRequest
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		answer(w, http.StatusBadRequest, malformed(err))
		return
	}
	var rejections []health.Problem
	_, err := s.check(joinapi.CertRequest{Node: request.Node, Password: request.Password}, from)
	if passwords := s.secrets.Load(); err == nil && passwords == nil {
		err = joinapi.ErrStarting
	} else if err == nil {
		err = passwords.Check(r.Context(), request.Node, request.Password)
	}
	if err == nil {
		rejections, err = s.Label(r.Context(), request)
	}
	reply(s, w, r, rejections, err)
}
