package awsemu

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
)

// Error is an answer of AWS other than success.
type Error struct {
	Status        int
	Code, Message string
}

// The errors of EKS Auth and the association API.
var (
	NotFound           = Error{http.StatusNotFound, "ResourceNotFoundException", "The token included in the request has no service account role association for it."}
	NoCluster          = Error{http.StatusNotFound, "ResourceNotFoundException", "No cluster found for the given name."}
	AccessDenied       = Error{http.StatusBadRequest, "AccessDeniedException", "Unauthorized Exception! EKS does not have permissions to assume the associated role."}
	InvalidRequest     = Error{http.StatusBadRequest, "InvalidRequestException", "The request is not valid in the current state of the cluster."}
	InvalidParameter   = Error{http.StatusBadRequest, "InvalidParameterException", "A parameter of the request is not valid."}
	Throttled          = Error{http.StatusTooManyRequests, "ThrottlingException", "Rate exceeded"}
	InternalServer     = Error{http.StatusInternalServerError, "InternalServerException", "An internal error occurred."}
	ServiceUnavailable = Error{http.StatusServiceUnavailable, "ServiceUnavailableException", "The service is unavailable."}
	// Dropped closes the connection without an answer.
	Dropped = Error{Code: "Dropped"}
)

func (e Error) saying(message string) *Error {
	e.Message = message
	return &e
}

func requestID() string {
	a, b := rand.Uint64(), rand.Uint64()
	return fmt.Sprintf("%08x-%04x-%04x-%04x-%012x", a>>32, a>>16&0xffff, a&0xffff, b>>48, b&(1<<48-1))
}

func (x *exchange) writeError(e *Error) {
	if e.Status == 0 {
		panic(http.ErrAbortHandler)
	}
	switch x.serviceName() {
	case "imds":
		http.Error(x.w, e.Message, e.Status)
	case "sts", "iam":
		writeXML(x.w, e.Status, struct {
			XMLName   xml.Name `xml:"https://sts.amazonaws.com/doc/2011-06-15/ ErrorResponse"`
			Type      string   `xml:"Error>Type"`
			Code      string   `xml:"Error>Code"`
			Message   string   `xml:"Error>Message"`
			RequestID string   `xml:"RequestId"`
		}{Type: "Sender", Code: e.Code, Message: e.Message, RequestID: x.call.RequestID})
	case "ec2":
		writeXML(x.w, e.Status, struct {
			XMLName   xml.Name `xml:"Response"`
			Code      string   `xml:"Errors>Error>Code"`
			Message   string   `xml:"Errors>Error>Message"`
			RequestID string   `xml:"RequestID"`
		}{Code: e.Code, Message: e.Message, RequestID: x.call.RequestID})
	default:
		x.w.Header().Set("X-Amzn-Errortype", e.Code)
		writeJSON(x.w, e.Status, map[string]string{"message": e.Message})
	}
}

// The writers ignore errors: the caller has gone, and nobody else cares.

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func writeXML[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "text/xml")
	w.WriteHeader(status)
	_ = xml.NewEncoder(w).Encode(body)
}

func replyJSON[T any](x *exchange, body T) *Error {
	x.reply = func() { writeJSON(x.w, http.StatusOK, body) }
	return nil
}

func replyXML[T any](x *exchange, body T) *Error {
	x.reply = func() { writeXML(x.w, http.StatusOK, body) }
	return nil
}

func replyText(x *exchange, body string) *Error {
	x.reply = func() { _, _ = io.WriteString(x.w, body) }
	return nil
}
