#pragma once

#include "ui/document/Document.h"

#include <QScrollArea>

namespace seamline {

/// All that is wrong with the plan or its figures, each with a button that mends it or leads to where one
/// can.
class ProblemsPanel : public QScrollArea {
    Q_OBJECT

public:
    explicit ProblemsPanel(Document& document);

    int problemCount() const { return static_cast<int>(m_texts.size()); }

signals:
    void countChanged();
    // The fixes that live elsewhere.
    void autoPlanWanted();
    void settingsWanted();
    void shardingWanted();
    void jobWanted();
    void devicesWanted();
    void traceWanted();

private:
    struct Entry {
        QString text;
        QString fix;
        std::function<void()> act;
    };

    std::vector<Entry> entries();
    void refresh();

    Document& m_document;
    QStringList m_texts;
};

} // namespace seamline
