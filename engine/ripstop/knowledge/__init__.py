"""Knowledge: folders of documents, which are indexed in the journal and searched by agents."""
